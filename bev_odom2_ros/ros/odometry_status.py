"""Derives the odometry node's state and diagnostics from its inputs and its last step."""

import math
from collections.abc import Callable
from typing import NamedTuple

from bev_odom2_ros.core.types import CameraCalibration, InputState, SlipState, State, Step
from bev_odom2_ros.ros.diagnostics import ERROR, OK, WARN, RateMonitor
from bev_odom2_ros.ros.image_receiver import ImageReceiver

IMAGE_TIMEOUT_S = 2.0
SENSOR_STEP_TIMEOUT_S = 0.5
_STATE_LEVELS = {
    State.TRACKING: OK,
    State.STATIONARY: OK,
    State.INITIALIZING: WARN,
    State.DEGRADED: WARN,
    State.LOST: ERROR,
}
_SLIP_WARNINGS = {
    SlipState.SLIPPING: "the wheels slip",
    SlipState.STUCK: "the robot is stuck: the wheels turn, but it does not move",
    SlipState.PUSHED: "the robot is pushed or carried: it moves, but the wheels do not turn",
}


class StateReport(NamedTuple):
    name: str
    level: bytes
    message: str


def _format_camera_calibration(calibration: CameraCalibration) -> dict[str, object]:
    return {
        "readout_time_ms": 1000.0 * calibration.readout_s,
        "readout_time_sigma_ms": 1000.0 * calibration.readout_sigma_s,
        "pitch_correction_deg": math.degrees(calibration.pitch_correction),
        "roll_correction_deg": math.degrees(calibration.roll_correction),
        "yaw_correction_deg": math.degrees(calibration.yaw_correction),
        "focal_correction_percent": 100.0 * calibration.focal_correction,
        "radial_correction": f"{calibration.radial_correction:.4f}",
    }


class OdometryStatus:
    """Each attribute has one writing thread, or is replaced atomically."""

    def __init__(self, receiver: ImageReceiver, describe_missing_images: Callable[[], str], is_active: bool) -> None:
        self._receiver = receiver
        self._describe_missing_images = describe_missing_images
        self.is_active = is_active
        self.is_paused = False
        self.last_step: Step | None = None
        self.input_error = ""
        self.latency_ms = 0.0
        self.rejected_count = 0
        self.odometry_rate = RateMonitor()
        self.sensor_step_rate = RateMonitor()  # of steps without an image

    @property
    def is_running(self) -> bool:
        return self.is_active and not self.is_paused

    def get_state(self) -> StateReport:
        if not self.is_active:
            return StateReport("inactive", WARN, "inactive: waiting for the lifecycle transition `activate`")
        if self.is_paused:
            return StateReport("paused", WARN, "paused")
        input_error = self.input_error
        if self._receiver.rate.seconds_since_last_event > IMAGE_TIMEOUT_S:
            input_error = self._describe_missing_images()
        if input_error and self.sensor_step_rate.seconds_since_last_event < SENSOR_STEP_TIMEOUT_S:
            return StateReport(State.DEGRADED.value, WARN, f"degraded: continuing on the wheels; {input_error}")
        if input_error:
            return StateReport("waiting", ERROR, input_error)
        step = self.last_step
        state = step.state if step else State.INITIALIZING
        message = f"{state.value}: {step.reason}" if step and step.reason else state.value
        return StateReport(state.value, _STATE_LEVELS[state], message)

    def get_values(self) -> dict[str, object]:
        step = self.last_step
        values: dict[str, object] = {
            "image_rate_hz": self._receiver.rate.rate_hz,
            "odometry_rate_hz": self.odometry_rate.rate_hz,
            "frames_received": self._receiver.rate.event_count,
            "frames_missed": self._receiver.missed_frames.missed_count,
            "frames_rejected": self.rejected_count,
            "last_stamp_ns": step.stamp_ns if step else 0,
            "latency_ms": self.latency_ms,
        }
        if step:
            values |= _format_camera_calibration(step.details.calibration)
        if step and (sensors := step.sensors):
            values["wheel_state"] = sensors.wheel_state.value
            values["gyro_state"] = sensors.gyro_state.value
            values["slip_state"] = sensors.slip_state.value
            values["slip_ratio"] = sensors.slip_ratio
            for name, (value, sigma) in sensors.calibration.items():
                values[name] = f"{value:.5f}"
                values[f"{name}_sigma"] = f"{sigma:.5f}"
        return values

    def get_warnings(self) -> list[str]:
        step = self.last_step
        warnings = [self._receiver.stamp_warning]
        if step and (sensors := step.sensors):
            warnings.append(_SLIP_WARNINGS.get(sensors.slip_state, ""))
            for name, state in (("wheel_odometry", sensors.wheel_state), ("imu", sensors.gyro_state)):
                if state is InputState.INCONSISTENT:
                    warnings.append(f"{name} contradicts the camera and is ignored")
                elif state is InputState.SILENT:
                    warnings.append(f"no valid {name} sample covers the last step")
        return warnings
