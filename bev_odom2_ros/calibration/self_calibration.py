"""Calibrates an unknown camera from its footage: first the intrinsics, then the mount's angles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from bev_odom2_ros.calibration.extrinsics import calibrate_mount
from bev_odom2_ros.calibration.intrinsics import estimate_intrinsics
from bev_odom2_ros.core.errors import CalibrationError, FrameError, RecordingError
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats.camera_calibration import write_calibration, write_mount
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mask_file import read_mask
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.pipeline.odometry_stream import iterate_frames, show_progress
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.prefetch import prefetch_items

CAMERA_FILENAME, MOUNT_FILENAME = OUTPUT_FILENAMES = ("estimated_camera.yaml", "estimated_mount.yaml")
MAX_FRAME_COUNT = 6000
MOUNT_KEYFRAME_COUNT = 300
_PLACEHOLDER_CAMERA = Camera(640, 480, 500, 500, 320, 240)  # lets a dataset without a calibration be opened


@dataclass(frozen=True)
class SelfCalibration:
    options: DatasetOptions  # with the estimated camera and angles
    sigmas: dict[str, float]  # of the estimated values; the keys are stored in summary.json

    def __str__(self) -> str:
        camera = self.options.camera
        assert camera is not None
        parts = [f"focal length {camera.fx:.0f} +- {self.sigmas['focal_px']:.0f} pixels"]
        for name in ("pitch", "roll", "yaw"):
            if sigma_deg := self.sigmas.get(f"{name}_deg"):
                angle_deg = getattr(self.options.settings, f"camera_{name}")
                parts.append(f"{name} {angle_deg:.1f} +- {sigma_deg:.1f} degrees")
        return f"Estimated, with one standard deviation: {', '.join(parts)}"


def _load_images(dataset: Dataset, stride: int, mask: Array | None) -> Iterator[Array]:
    """Yield the decodable images that have the size of the first one."""
    shape = None
    frames = prefetch_items(iterate_frames(dataset, stride), lambda frame: frame.load_image())
    for _, get_image in islice(show_progress(frames, dataset, stride), MAX_FRAME_COUNT):
        try:
            image = get_image()
        except FrameError:
            continue
        shape = shape or image.shape
        if mask is not None and mask.shape != shape:
            raise CalibrationError(f"the mask must have the size of the images, {shape[1]} x {shape[0]}")
        if image.shape == shape:
            yield image
    if shape is None:
        raise RecordingError("none of the images can be decoded")


def self_calibrate(options: DatasetOptions, stride: int, output_directory: Path) -> SelfCalibration:
    """Keep the angles that the settings give. Write the result as files for --calibration and --config."""
    settings = options.settings
    mask = read_mask(settings.mask)
    if settings.calibration:
        raise CalibrationError("--self-calibrate is for footage without a calibration: omit it, or --calibration")
    with open_dataset(replace(options, camera=_PLACEHOLDER_CAMERA)) as dataset:
        if dataset.camera is not _PLACEHOLDER_CAMERA:
            raise CalibrationError(f"the camera of {options.path} is known: omit --self-calibrate")
        mount = dataset.mount
        intrinsics = estimate_intrinsics(_load_images(dataset, stride, mask), mask)
    overrides = {"camera_height": mount.height_m, "camera_x": mount.x_m, "camera_y": mount.y_m}
    options = replace(options, camera=intrinsics.camera)
    mount_options = replace(options, settings=settings.with_overrides(overrides), ground_truth_source="")
    estimates = calibrate_mount(mount_options, stride, max_keyframe_count=MOUNT_KEYFRAME_COUNT).estimates
    if estimates["pitch"].value is None and settings.camera_pitch is None:
        raise CalibrationError(f"the pitch is not estimated: {estimates['pitch'].failure_message}. Give --pitch")

    sigmas = {"focal_px": intrinsics.relative_focal_sigma * intrinsics.camera.fx}
    for name, initial_deg in mount.angles_deg.items():
        estimate = estimates[name]
        overrides[f"camera_{name}"] = initial_deg
        if estimate.value is not None and getattr(settings, f"camera_{name}") is None:
            overrides[f"camera_{name}"] = math.degrees(estimate.value)
            # A relative error of the focal length scales the angle to the horizon.
            focal_term = intrinsics.relative_focal_sigma * math.sin(estimate.value)
            sigmas[f"{name}_deg"] = math.degrees(math.hypot(estimate.sigma, focal_term))
    options = replace(options, settings=settings.with_overrides(overrides))
    output_directory.mkdir(parents=True, exist_ok=True)
    write_calibration(output_directory / CAMERA_FILENAME, intrinsics.camera)
    write_mount(output_directory / MOUNT_FILENAME, Mount.from_settings(options.settings))
    return SelfCalibration(options, sigmas)
