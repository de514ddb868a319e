"""The stored names of a model directory: its files, the keys of `model.json`, and the ONNX inputs and outputs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.utils.files import read_text

FORMAT_VERSION = 3  # format 1 has no initial guess in the pair graph; formats 1 and 2 have no `weights_sha256`
PRESETS = ("lite", "paper", "nclt", "oxford")
MAX_METADATA_BYTES = 100_000

METADATA_FILENAME = "model.json"
WEIGHTS_FILENAME = "weights.pt"
FRAME_GRAPH_FILENAME = "frame.onnx"  # runs once per frame
PAIR_GRAPH_FILENAME = "pair.onnx"  # runs once per pair and iteration
GRAPH_FILENAMES = (FRAME_GRAPH_FILENAME, PAIR_GRAPH_FILENAME)

# Inputs and outputs of the frame graph. Only `lite` has a mask.
IMAGE = "image"
MASK = "mask"
LITE_FRAME_OUTPUTS = ("fine", "middle", "coarse", "context", "detail", "depth", "bev")
FULL_SIZE_FRAME_OUTPUTS = ("neck", "depth", "bev")

# Inputs of the pair graph: each frame's outputs with a prefix, the interval, and for `lite` an initial guess.
FRAME_PREFIXES = ("earlier_", "later_")
INTERVAL = "interval_s"
GUESS_FLOW = "guess_flow"
GUESS_POSE = "guess_pose"  # its first element is 1 if the guess is valid
NO_GUESS = {GUESS_FLOW: np.zeros((1, 2, 32, 56), np.float32), GUESS_POSE: np.zeros((1, 16), np.float32)}

# Outputs of the pair graph.
NEXT_GUESS_OUTPUTS = {GUESS_FLOW: "next_guess_flow", GUESS_POSE: "next_guess_pose"}  # by the input that they feed
MOTION = "motion"
LITE_PAIR_OUTPUTS = (MOTION, "sigma", "overlap", "rotation", "translation", "flow", "ground", "bev_flow", "bev_weights")
PLANAR_ROTATION = "turn"  # (cos, sin)
PLANAR_TRANSLATION = "shift"
BEV_FLOW = "flow"
PV_TRANSLATION = "pv_shift"
PV_ROTATION = "pv_rotation"
ROTATION_PRECISION = "precision"  # only with `fisher_rotation`


def build_pair_inputs(earlier: Mapping[str, Any], later: Mapping[str, Any], interval_s: float) -> dict[str, Any]:
    """Build the inputs of a pair graph's first iteration from two frames' outputs. A graph may use only some."""
    encodings = {
        prefix + name: value
        for prefix, encoding in zip(FRAME_PREFIXES, (earlier, later), strict=True)
        for name, value in encoding.items()
    }
    return encodings | NO_GUESS | {INTERVAL: np.full((1, 1), interval_s, np.float32)}


def compute_sha256(directory: Path, *filenames: str) -> str:
    """Compute the SHA-256 of the concatenated files."""
    digest = hashlib.sha256()
    for filename in filenames:
        try:
            digest.update((directory / filename).read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read {directory / filename}: {error.strerror}") from error
    return digest.hexdigest()


@dataclass(frozen=True)
class TrainingCamera:
    """The camera that a full-size network is built for."""

    width: int
    height: int
    intrinsics: list[float]  # fx, fy, cx, cy
    body_from_optical: list[list[float]]  # (3, 4); the body has x forward, y right and z down
    height_m: float

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "TrainingCamera":
        return cls(
            stored["width"], stored["height"], stored["intrinsics"], stored["body_from_optical"], stored["height_m"]
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "intrinsics": self.intrinsics,
            "body_from_optical": self.body_from_optical,
            "height_m": self.height_m,
        }


@dataclass(frozen=True)
class ModelMetadata:
    """The contents of `model.json`."""

    preset: str
    sha256: str  # of GRAPH_FILENAMES
    camera: TrainingCamera | None = None
    weights_sha256: str | None = None

    def write_to(self, directory: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "preset": self.preset,
            "sha256": self.sha256,
            "camera": self.camera.to_dict() if self.camera else None,
            "weights_sha256": self.weights_sha256,
        }
        (directory / METADATA_FILENAME).write_text(json.dumps(stored, indent=2) + "\n")

    @classmethod
    def read_from(cls, directory: Path) -> "ModelMetadata":
        path = directory / METADATA_FILENAME
        try:
            stored = json.loads(read_text(path, ModelError, MAX_METADATA_BYTES))
            if stored["format_version"] > FORMAT_VERSION or stored["preset"] not in PRESETS:
                raise ModelError(f"{path} was written by a newer release: upgrade bev_odom2_ros")
            camera = TrainingCamera.from_dict(stored["camera"]) if stored["camera"] else None
            return cls(stored["preset"], stored["sha256"], camera, stored.get("weights_sha256"))
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path} was not written by `bev-odom2 train`, `export` or `import`") from error

    def verify_graphs(self, directory: Path) -> None:
        _verify_sha256(directory, GRAPH_FILENAMES, self.sha256)

    def verify_weights(self, directory: Path) -> None:
        if self.weights_sha256 is not None:
            _verify_sha256(directory, (WEIGHTS_FILENAME,), self.weights_sha256)


def _verify_sha256(directory: Path, filenames: tuple[str, ...], expected: str) -> None:
    if compute_sha256(directory, *filenames) != expected:
        raise ModelError(
            f"the SHA-256 of {' + '.join(filenames)} in {directory} differs from the one in {METADATA_FILENAME}: "
            "a file is corrupted or belongs to another model; copy or export the model again"
        )
