"""Detects wheel slip by comparing the calibrated wheels with the camera."""

import math
from collections import deque
from functools import reduce

import numpy as np

from bev_odom2_ros.core.types import SlipState
from bev_odom2_ros.odometry.config import SlipConfig
from bev_odom2_ros.odometry.sensors.motion_sensor import CameraDisplacement, MotionSensor

_STAMP_TOLERANCE_S = 1e-3


class SlipDetector:
    """Slip is a difference over a sliding window that is both large and statistically significant."""

    def __init__(self, wheels: MotionSensor, config: SlipConfig) -> None:
        self._wheels = wheels
        self._config = config
        self._window: deque[CameraDisplacement] = deque()
        self._unreliable_end_s = -math.inf
        self.state = SlipState.UNKNOWN
        self.ratio = math.nan

    @property
    def is_decoupled(self) -> bool:
        """Whether the wheels said nothing about the base's motion at the last measurement."""
        return self.state in (SlipState.STUCK, SlipState.PUSHED)

    def add_displacement(self, step: CameraDisplacement, is_reliable: bool) -> None:
        config, wheels, window = self._config, self._wheels, self._window
        if window and window[-1].end_s != step.start_s:
            window.clear()
        window.append(step)
        if not is_reliable:
            self._unreliable_end_s = step.end_s
        min_duration_s = config.window_s - _STAMP_TOLERANCE_S
        while step.end_s - window[0].end_s >= min_duration_s:
            window.popleft()
        camera = reduce(CameraDisplacement.extend_with, window)
        duration_s = camera.end_s - camera.start_s
        measured = wheels.measure_displacement(camera.start_s, camera.end_s)
        if measured is None or duration_s < min_duration_s:
            self.state = SlipState.UNKNOWN
            self.ratio = math.nan
            return

        wheel_m = math.hypot(*measured.displacement * wheels.metres_per_unit)
        camera_m = math.hypot(*camera.displacement * wheels.metres_per_unit)
        min_difference_m = config.min_speed * duration_s
        self.ratio = (wheel_m - camera_m) / max(wheel_m, camera_m, min_difference_m)
        difference = np.abs(measured.displacement - camera.displacement)
        noise_gains = np.maximum(wheels.calibrator.residual_scales, 1) ** 2
        camera_variances = len(window) * camera.variances  # a scale error is common to the steps
        sigmas = np.sqrt(noise_gains * camera_variances + measured.compute_variances(noise_gains))
        is_significant = difference > config.min_sigmas * sigmas
        difference_m = math.hypot(*difference * is_significant * wheels.metres_per_unit)
        if difference_m <= max(config.min_ratio * max(wheel_m, camera_m), min_difference_m):
            self.state = SlipState.NONE
            if max(wheel_m, camera_m) <= min_difference_m:
                self.ratio = 0.0
        elif abs(self.ratio) < config.decoupled_ratio:
            is_window_reliable = not camera.start_s < self._unreliable_end_s <= camera.end_s
            self.state = SlipState.SLIPPING if is_window_reliable else SlipState.UNKNOWN
        else:
            self.state = SlipState.STUCK if self.ratio > 0 else SlipState.PUSHED
