"""The optional photographic textures of the simulator, split into a training and a validation part."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.simulation.randomized_textures import read_photo_texture

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
VALIDATION_STRIDE = 10  # every tenth texture, in the order of their hashes, is held out


@dataclass(frozen=True)
class TextureSet:
    training_paths: tuple[Path, ...] = ()
    validation_paths: tuple[Path, ...] = ()
    sha256: str | None = None

    @classmethod
    def from_directory(cls, directory: Path) -> "TextureSet":
        """The split depends on the images' content alone, so renamed or duplicated files do not change it."""
        paths_by_hash = {
            hashlib.sha256(read_photo_texture(path).tobytes()).hexdigest(): path
            for path in sorted(directory.rglob("*"))
            if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
        }
        if not paths_by_hash:
            raise SettingsError(f"--textures {directory} is not a directory with {', '.join(IMAGE_SUFFIXES)} files")
        hashes = sorted(paths_by_hash)
        paths = [paths_by_hash[digest] for digest in hashes]
        validation_paths = tuple(paths[VALIDATION_STRIDE - 1 :: VALIDATION_STRIDE])
        training_paths = tuple(path for path in paths if path not in validation_paths)
        return cls(training_paths, validation_paths, hashlib.sha256("".join(hashes).encode()).hexdigest())
