"""Finds a model directory, verifies it, and predicts the motion between two frames with it."""

from pathlib import Path

import numpy as np

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_directory import resolve_model_files
from bev_odom2_ros.core.model_format import METADATA_FILENAME, ModelMetadata
from bev_odom2_ros.core.resources import MODELS_DIRECTORY
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference.backend import FrameEncoding
from bev_odom2_ros.inference.backend_loader import BackendLoader
from bev_odom2_ros.inference.backend_selection import select_backend
from bev_odom2_ros.inference.presets import Prediction, create_preset

MAX_REFINEMENT_ITERATIONS = 5
CONVERGENCE_TOLERANCE = 0.01  # relative change of the translation


def find_model_directory(name_or_path: str) -> Path:
    bundled = {path.parent.name: path.parent for path in MODELS_DIRECTORY.glob(f"*/{METADATA_FILENAME}")}
    directory = bundled.get(name_or_path, Path(name_or_path).expanduser())
    if not (resolve_model_files(directory) / METADATA_FILENAME).is_file():
        raise ModelError(
            f"model {name_or_path!r} is neither a bundled model ({', '.join(sorted(bundled))}) "
            "nor a directory that `bev-odom2 train`, `import` or `export` wrote"
        )
    return directory


class Model:
    """A loaded model. It has no state between frames, so several odometers can share it."""

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        directory = find_model_directory(settings.model)
        files_directory = resolve_model_files(directory)
        metadata = ModelMetadata.read_from(files_directory)
        metadata.verify_graphs(files_directory)
        self.preset = create_preset(metadata.preset, metadata.camera)
        loader = BackendLoader(files_directory, metadata.sha256, settings.threads, self.preset.create_test_inputs())
        self.backend = select_backend(loader, settings.backend, settings.precision)
        if ModelMetadata.read_from(resolve_model_files(directory)) != metadata:
            raise ModelError(f"the model in {directory} was replaced while it was being loaded: start again")
        self.identity = {
            "name": directory.name,
            "preset": metadata.preset,
            "sha256": metadata.sha256,
            "backend": self.backend.name,
        }

    def predict_motion(self, earlier: FrameEncoding, later: FrameEncoding, interval_s: float) -> Prediction:
        """Match two results of `backend.encode_frame`, iterating while the graph returns a valid initial guess."""
        inputs = model_format.build_pair_inputs(earlier, later, interval_s)
        previous_translation = np.zeros(2)
        for _ in range(MAX_REFINEMENT_ITERATIONS):
            outputs = self.backend.match_frames(inputs)
            prediction = self.preset.decode_outputs(outputs)
            guess = {
                input_name: outputs.get(output_name, model_format.NO_GUESS[input_name])
                for input_name, output_name in model_format.NEXT_GUESS_OUTPUTS.items()
            }
            translation = prediction.motion[:2]
            is_guess_valid = guess[model_format.GUESS_POSE].item(0) != 0
            update_norm = np.hypot(*(translation - previous_translation))
            if not is_guess_valid or update_norm < CONVERGENCE_TOLERANCE * np.hypot(*translation):
                break
            inputs = inputs | guess
            previous_translation = translation
        return prediction
