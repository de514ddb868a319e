"""What differs between presets at run time: the input image, and the decoding of the outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.model_format import IMAGE, MASK, TrainingCamera
from bev_odom2_ros.geometry import panorama, rotations, se2
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.backend import NamedArrays
from bev_odom2_ros.utils.arrays import Array

InputPreprocessor = Callable[[Array, tuple[Array, ...]], NamedArrays]  # takes an image and its pyramid

# For models that predict no uncertainty, in camera heights and radians. The odometer multiplies it by 3.
DEFAULT_SIGMA = np.array([0.02, 0.02, 0.003])
MAX_INTERVAL_S = 0.5  # the longest frame interval that the networks are trained on
MIN_BASELINE_M = 1.0  # the released networks were trained on baselines up to 2 or 3 m
MAX_TRAINING_PIXEL_COUNT = 640 * 320
_TEST_INPUT_OFFSETS_PX = (0, 9)
_FLIP_Y_AND_Z = np.diag([1.0, -1.0, -1.0])  # between forward-right-down and forward-left-up


@dataclass(frozen=True)
class Prediction:
    """The network's estimate for a pair, in the earlier frame's level axes and in camera heights.

    The fields are in the order of `model_format.LITE_PAIR_OUTPUTS`.
    """

    motion: Array  # dx, dy, dyaw
    sigma: Array  # (3,)
    overlap: Array  # (1,): probability that the frames show the same scene
    rotation: Array  # (3, 3)
    translation: Array  # (3,)
    flow: Array | None = None  # (2, h, w) on the panorama's cells, in its pixels
    ground: Array | None = None  # (1, h, w): probability of static ground
    bev_flow: Array | None = None  # (2, side, side)
    bev_weights: Array | None = None  # (1, side, side)

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(value).all() for value in vars(self).values() if value is not None)


def _create_noise_image(shape: tuple[int, ...]) -> Array:
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal(shape, np.float32), (0, 0), 2)
    return np.asarray(np.clip(128 + 300 * noise, 0, 255))


class LitePreset:
    needs_colour = False
    min_baseline_heights = 0.0

    def create_preprocessor(self, camera: VirtualCamera) -> InputPreprocessor:
        return lambda _, pyramid: {
            IMAGE: camera.render_panorama(pyramid)[None, None],
            MASK: camera.panorama_mask[None, None],
        }

    def create_test_inputs(self) -> list[NamedArrays]:
        """Create two different frames, for verifying and timing a back end."""
        image = _create_noise_image((panorama.ROWS, panorama.COLUMNS))[None, None]
        return [{IMAGE: np.roll(image, offset, 3), MASK: np.ones_like(image)} for offset in _TEST_INPUT_OFFSETS_PX]

    def decode_outputs(self, outputs: NamedArrays) -> Prediction:
        return Prediction(*(outputs[name].squeeze(0).astype(float) for name in model_format.LITE_PAIR_OUTPUTS))


class FullSizePreset:
    """Warps each image to the training camera, placed at the real camera's position."""

    needs_colour = True

    def __init__(self, camera: TrainingCamera, swap_colours: bool) -> None:
        self._camera = camera
        self.swap_colours = swap_colours
        self.min_baseline_heights = MIN_BASELINE_M / camera.height_m
        rotation, position = np.hsplit(_FLIP_Y_AND_Z @ np.array(camera.body_from_optical), [3])
        x, y, _ = position.ravel()
        yaw = math.atan2(rotation[1, 2], rotation[0, 2])  # of the optical axis
        self._level_from_optical = rotations.from_angles(0.0, 0.0, -yaw) @ rotation
        self._base_from_level = np.array([x, y, yaw])
        # To the network's body frame, in its metres.
        self.body_from_level = rotations.build_transform(
            _FLIP_Y_AND_Z @ rotations.from_angles(0.0, 0.0, yaw), _FLIP_Y_AND_Z @ position.ravel()
        )

    @property
    def rays(self) -> Array:
        """The unit rays (rows, columns, 3) through the training camera's pixels, in level axes."""
        fx, fy, cx, cy = self._camera.intrinsics
        rows, columns = np.indices((self._camera.height, self._camera.width))
        rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)], -1) @ self._level_from_optical.T
        return np.asarray(rays / np.linalg.norm(rays, axis=-1, keepdims=True))

    def create_preprocessor(self, camera: VirtualCamera) -> InputPreprocessor:
        training_fx, *_ = self._camera.intrinsics
        pyramid_level = max(round(math.log2(camera.pinhole.fx / training_fx) - 0.25), 0)
        source_pixels = (camera.project_points(self.rays) / 2**pyramid_level).astype(np.float32)

        def preprocess_image(image: Array, _pyramid: tuple[Array, ...]) -> NamedArrays:
            if image.ndim == 2:
                image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
            image = camera.rectify_image(image) * camera.mask[..., None]
            for _ in range(pyramid_level):
                image = cv2.pyrDown(image)
            warped = cv2.remap(image, source_pixels, None, cv2.INTER_LINEAR)
            if self.swap_colours:
                warped = warped[..., ::-1]
            return {IMAGE: warped[None].astype(np.float32, order="C")}

        return preprocess_image

    def create_test_inputs(self) -> list[NamedArrays]:
        image = _create_noise_image((self._camera.height, self._camera.width, 3))[None]
        return [{IMAGE: np.roll(image, offset, 2)} for offset in _TEST_INPUT_OFFSETS_PX]

    def decode_outputs(self, outputs: NamedArrays) -> Prediction:
        body_motion = convert_to_body_motion(
            outputs[model_format.PLANAR_ROTATION].squeeze(0), outputs[model_format.PLANAR_TRANSLATION].squeeze(0)
        )
        camera_motion = se2.compute_relative_pose(
            self._base_from_level, se2.compose_poses(body_motion, self._base_from_level)
        )
        dx, dy, dyaw = motion = camera_motion / [self._camera.height_m, self._camera.height_m, 1]
        roll = pitch = 0.0
        if model_format.ROTATION_PRECISION in outputs:  # only the matrix Fisher head's roll and pitch are used
            body_from_level = self.body_from_level[:3, :3]
            body_rotation = outputs[model_format.PV_ROTATION].squeeze(0).T
            roll, pitch, _ = rotations.to_angles(body_from_level.T @ body_rotation @ body_from_level)
        return Prediction(
            motion, DEFAULT_SIGMA, np.ones(1), rotations.from_angles(roll, pitch, dyaw), np.array([dx, dy, 0.0])
        )


Preset = LitePreset | FullSizePreset


def create_preset(name: str, camera: TrainingCamera | None) -> Preset:
    # The Oxford training images were most likely stored with red and blue swapped.
    return FullSizePreset(camera, swap_colours=name == "oxford") if camera else LitePreset()


def build_training_camera(camera: Camera, mount: Mount) -> TrainingCamera:
    """Undistort and resize a real camera for `paper`, with the body frame on the ground below it."""
    scale = math.sqrt(min(MAX_TRAINING_PIXEL_COUNT / (camera.width * camera.height), 1))
    width, height = (max(round(size * scale / 32), 2) * 32 for size in (camera.width, camera.height))
    scale_x = width / camera.width
    scale_y = height / camera.height
    principal_point = (camera.cx + 0.5) * scale_x - 0.5, (camera.cy + 0.5) * scale_y - 0.5
    intrinsics = [camera.fx * scale_x, camera.fy * scale_y, *principal_point]
    body_from_optical = _FLIP_Y_AND_Z @ np.column_stack([mount.level_from_optical, [0, 0, mount.height_m]])
    return TrainingCamera(width, height, intrinsics, body_from_optical.tolist(), mount.height_m)


def convert_to_body_motion(rotation: Array, translation: Array) -> Array:
    """Convert the transform of a static point, `rotation` as (cos, sin) and y to the right, to a REP-103 motion."""
    cosine, sine = rotation
    return np.asarray(se2.invert_pose(np.array([*translation, math.atan2(sine, cosine)], float)) * [1, -1, -1])
