"""Builds the entries of summary.json. Every key is spelled out here, because users' programs read them."""

import math
from array import array
from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from bev_odom2_ros.core.types import CameraCalibration, SensorStatus, State, Step
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.odometry.config import serialize_config
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream

TILT_AXES = ("pitch", "roll")
TILT_BIAS_SIGMA_DEG = 1.0  # the constant error of the ground-plane estimate if the ground is always in view
MIN_TILT_KEYFRAMES = 8


class StepStatistics:
    """Accumulates what the summary says about the steps, other than the latest values."""

    def __init__(self) -> None:
        self.state_counts = Counter[str]()
        self.camera_calibration = CameraCalibration()  # of the latest step
        self._tilt_corrections = array("d")
        self._sensor_status: SensorStatus | None = None
        self._sensor_state_counts = defaultdict[str, Counter[str]](Counter)

    def add_step(self, step: Step) -> None:
        self.state_counts[step.state.value] += 1
        self.camera_calibration = calibration = step.details.calibration
        if step.details.is_keyframe and step.details.refinement is not None and step.state is not State.LOST:
            self._tilt_corrections.extend((calibration.pitch_correction, calibration.roll_correction))
        if step.sensors:
            self._sensor_status = step.sensors
            self._sensor_state_counts["wheel_states"][step.sensors.wheel_state.value] += 1
            self._sensor_state_counts["gyro_states"][step.sensors.gyro_state.value] += 1
            self._sensor_state_counts["slip_states"][step.sensors.slip_state.value] += 1

    def summarize_sensors(self) -> dict[str, Any] | None:
        """Return the step counts by state and the final calibration, or None if no sample reached the odometer."""
        if self._sensor_status is None:
            return None
        calibration = self._sensor_status.calibration
        return {
            **{key: dict(counts) for key, counts in self._sensor_state_counts.items()},
            "calibration": {name: {"value": value, "sigma": sigma} for name, (value, sigma) in calibration.items()},
        }

    def estimate_tilt(self, mount: Mount) -> dict[str, dict[str, float]]:
        """Return the mount's pitch and roll in degrees with their sigmas, or nothing if there are too few keyframes.

        A wrong angle gives a constant correction and uneven ground a varying one, whose standard deviation bounds
        the error of its mean. Objects that are mistaken for ground add a bias, which grows as the fraction of
        `tracking` steps falls. The first quarter of the keyframes, the filter's transient, is left out.
        """
        corrections_deg = np.degrees(np.reshape(self._tilt_corrections, (-1, len(TILT_AXES))))
        tracking_count = self.state_counts[State.TRACKING.value]
        if len(corrections_deg) < MIN_TILT_KEYFRAMES or not tracking_count:
            return {}
        bias_sigma_deg = TILT_BIAS_SIGMA_DEG * (1 + self.state_counts[State.DEGRADED.value] / tracking_count)
        return {
            name: {
                "value": mount.angles_deg[name] + float(values.mean()),
                "sigma": float(values.std()) + bias_sigma_deg,  # uneven ground causes both, so they are correlated
            }
            for name, values in zip(TILT_AXES, corrections_deg[len(corrections_deg) // 4 :].T, strict=True)
        }


def summarize_stream(stream: OdometryStream, statistics: StepStatistics) -> dict[str, Any]:
    odometer = stream.odometer
    return {
        "states": dict(statistics.state_counts),
        "frames": stream.frame_count,
        "skipped": stream.skipped_count,
        "first_skipped": stream.first_skipped,
        "time_jumps": stream.time_jump_count,
        "ms_per_frame": 1000 * stream.processing_time_s / stream.frame_count,
        "frames_per_s": stream.frames_per_s,
        "model": odometer.model.identity if odometer.model else None,
        "camera": _serialize_camera(odometer.camera),
        "mount": _serialize_mount(odometer.mount),
        **_serialize_calibration(statistics.camera_calibration),
        "tilt_estimate_deg": statistics.estimate_tilt(odometer.mount),
        "sensors": statistics.summarize_sensors(),
        "settings": asdict(stream.settings),  # the field names are the public parameter names
        "odometry_config": serialize_config(odometer.config),
    }


def _serialize_camera(camera: Camera) -> dict[str, Any]:
    return {
        "width": camera.width,
        "height": camera.height,
        "fx": camera.fx,
        "fy": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
        "lens": camera.lens,
        "distortion": list(camera.distortion),
    }


def _serialize_calibration(calibration: CameraCalibration) -> dict[str, Any]:
    return {
        "tilt_correction_deg": {
            "pitch": math.degrees(calibration.pitch_correction),
            "roll": math.degrees(calibration.roll_correction),
        },
        "yaw_correction_deg": math.degrees(calibration.yaw_correction),
        "readout_time_s": calibration.readout_s,
        "readout_time_sigma_s": calibration.readout_sigma_s,
        "lens_correction": {"focal": calibration.focal_correction, "radial": calibration.radial_correction},
    }


def _serialize_mount(mount: Mount) -> dict[str, float]:
    angles_deg = mount.angles_deg
    return {
        "height_m": mount.height_m,
        "pitch_deg": angles_deg["pitch"],
        "roll_deg": angles_deg["roll"],
        "yaw_deg": angles_deg["yaw"],
        "x_m": mount.x_m,
        "y_m": mount.y_m,
    }
