"""A more varied texture bank for domain randomization, optionally with photographs."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.textures import SIZE, TEXTURES_PER_FAMILY, generate_fractal_noise
from bev_odom2_ros.utils.arrays import Array

# The first textures of the TILES family are exactly periodic, so that a scene can select one.
PERIODIC_INDICES = textures.TILES * TEXTURES_PER_FAMILY + np.arange(3)
PHOTO_PROBABILITIES = {textures.NOISE: 0.35, textures.PATCHES: 0.0, textures.SHAPES: 0.3, textures.TILES: 0.5}
VARIANT_PROBABILITY = 0.35


def read_photo_texture(path: Path) -> Array:
    """Return the image at `path` in grey, resized to `SIZE` x `SIZE`."""
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if image is None:
        raise SettingsError(f"the texture {path} is not a readable image")
    texture = cv2.resize(image, (SIZE, SIZE), interpolation=cv2.INTER_AREA).astype(float)
    if texture.std() == 0:
        raise SettingsError(f"the texture {path} has one uniform intensity: remove it")
    return texture


def _draw_strokes(rng: np.random.Generator, count: int, length_px: float, width_px: int) -> Array:
    """Draw line segments on a canvas of 3 x 3 tiles, and sum the tiles so that the result wraps around."""
    angles = rng.uniform(0, np.pi) + rng.normal(size=count) * rng.choice([0.2, 3])
    starts = rng.uniform(SIZE, 2 * SIZE, (count, 2))
    ends = starts + rng.uniform(0.3, 1, (count, 1)) * length_px * np.column_stack([np.cos(angles), np.sin(angles)])
    canvas = np.full((3 * SIZE, 3 * SIZE), 128, np.uint8)
    for start, end in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), strict=True):
        cv2.line(canvas, tuple(start), tuple(end), (int(rng.integers(256)),), width_px, cv2.LINE_AA)
    return np.asarray(canvas.reshape(3, SIZE, 3, SIZE).sum(axis=(0, 2), dtype=float))


def _generate_specks(rng: np.random.Generator) -> Array:
    impulses = rng.normal(size=(SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < rng.choice([0.001, 0.005, 0.03]))
    return np.asarray(cv2.GaussianBlur(impulses, (0, 0), rng.uniform(0.6, 2)))


def _generate_grass(rng: np.random.Generator) -> Array:
    return _draw_strokes(rng, 2500, rng.uniform(6, 30), 1)


def _generate_cracks(rng: np.random.Generator) -> Array:
    cracks = _draw_strokes(rng, int(rng.integers(6, 60)), 120, int(rng.integers(1, 4)))
    return cracks + rng.uniform(0, 6) * generate_fractal_noise(rng, 1.2)


def _generate_wood_grain(rng: np.random.Generator) -> Array:
    return generate_fractal_noise(rng, rng.uniform(0.8, 1.6), anisotropy=rng.uniform(8, 25))


def _generate_planks(rng: np.random.Generator) -> Array:
    width_px = int(rng.choice([8, 16, 32]))
    rows, columns = np.mgrid[:SIZE, :SIZE]
    plank_rows = rows // width_px
    plank_columns = (columns + rng.integers(SIZE, size=SIZE)[plank_rows]) % SIZE // (SIZE // 2)
    intensities = rng.normal(size=(SIZE, 2))[plank_rows, plank_columns]
    is_joint = rows % width_px == 0
    return np.asarray(intensities + 0.6 * _generate_wood_grain(rng).T - 2.0 * is_joint)


def _generate_periodic_tiles(rng: np.random.Generator) -> Array:
    """A checkerboard, or identical tiles with light or dark joints."""
    period_px = int(rng.choice([16, 32, 64, 128]))
    rows, columns = np.mgrid[:SIZE, :SIZE]
    if rng.random() < 0.35:
        return np.asarray((rows // period_px + columns // period_px) % 2, float)
    joint_px = max(rng.uniform(0.02, 0.1) * period_px, 1)
    is_joint = (rows % period_px < joint_px) | (columns % period_px < joint_px)
    return np.asarray(is_joint * rng.choice([-1.0, 1.0]))


_VARIANTS: dict[int, tuple[textures.TextureGenerator, ...]] = {
    textures.NOISE: (_generate_specks, _generate_grass, _generate_cracks, _generate_wood_grain),
    textures.TILES: (_generate_planks,),
}


def _generate_texture(rng: np.random.Generator, index: int, photo_paths: tuple[Path, ...]) -> Array:
    family = index // TEXTURES_PER_FAMILY
    if index in PERIODIC_INDICES:
        return _generate_periodic_tiles(rng)
    if photo_paths and rng.random() < PHOTO_PROBABILITIES[family]:
        photo = read_photo_texture(photo_paths[rng.integers(len(photo_paths))])
        return np.asarray(np.rot90(photo, int(rng.integers(4))) * rng.choice([-1, 1], p=[0.2, 0.8]))
    if family in _VARIANTS and rng.random() < VARIANT_PROBABILITY:
        return _VARIANTS[family][rng.integers(len(_VARIANTS[family]))](rng)
    return textures.GENERATORS[family](rng)


@lru_cache(maxsize=2)
def create_randomized_bank(seed: int, photo_paths: tuple[Path, ...] = ()) -> Array:
    """Return a bank with the layout of `textures.create_texture_bank`."""
    rng = np.random.default_rng(seed)
    texture_count = len(textures.ALL_FAMILIES) * TEXTURES_PER_FAMILY
    return textures.pack_textures(_generate_texture(rng, index, photo_paths) for index in range(texture_count))
