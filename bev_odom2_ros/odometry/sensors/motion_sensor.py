"""One calibrated motion sensor, with its learned noise and its consistency with the camera."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from bev_odom2_ros.core.types import InputState
from bev_odom2_ros.odometry.adaptive_variance import AdaptiveVariance
from bev_odom2_ros.odometry.config import SensorConfig, SensorModelConfig
from bev_odom2_ros.odometry.sensors.calibrator import CalibrationSegment, SensorCalibrator
from bev_odom2_ros.odometry.sensors.signals import IntegratedSignal
from bev_odom2_ros.utils.arrays import Array

MAX_CALIBRATION_DELAY_S = 2.0  # a segment waits this long for the sensor's samples
_EXPLAINED_CHI2 = 9.0
_SIGMA_POINTS = np.array([-1.0, 0.0, 1.0])


class CameraDisplacement(NamedTuple):
    """The camera's measurement of the base's displacement (x, y, yaw) between two stamps."""

    start_s: float
    end_s: float
    displacement: Array
    variances: Array

    def extend_with(self, later: "CameraDisplacement") -> "CameraDisplacement":
        return CameraDisplacement(
            self.start_s, later.end_s, self.displacement + later.displacement, self.variances + later.variances
        )


class SensorDisplacement(NamedTuple):
    """A sensor's calibrated displacement on its axes, and the variance of each source of error."""

    displacement: Array
    noise_variances: Array  # before a learned gain
    calibration_variances: Array
    timing_variances: Array  # from the time offset and the extrapolation; it does not accumulate

    def compute_variances(self, noise_gains: Array | float) -> Array:
        return np.asarray(noise_gains * self.noise_variances + self.calibration_variances + self.timing_variances)


class MotionSensor:
    """It measures the last `axes` of (x, y, yaw). Stamps are seconds in the camera's clock."""

    def __init__(self, signal: IntegratedSignal[Any], model: SensorModelConfig, config: SensorConfig) -> None:
        self.signal = signal
        self.calibrator = SensorCalibrator(model, config)
        self._config = config
        self._noise_coefficients = np.array(model.noise_coefficients)
        axis_count = len(self._noise_coefficients)
        self.axes = slice(-axis_count, None)
        self.metres_per_unit = np.array([1.0, 1.0, config.yaw_lever_m])[self.axes]
        # The frames' stamps jitter, so single steps disagree more than segments do.
        initial_gains = np.full(axis_count, config.min_prior_variance_gain)
        self.step_gains = AdaptiveVariance(initial_gains, initial_gains, config.noise_adaptation_rate)
        self.segment_gains = AdaptiveVariance(initial_gains, 1.0, config.noise_adaptation_rate)
        self.pending_segments: deque[tuple[CameraDisplacement, bool]] = deque()  # and whether to calibrate with each
        self._mean_squared_error = 0.0
        self._mean_squared_displacement = 0.0

    @property
    def is_consistent(self) -> bool:
        return self._mean_squared_error <= self._config.max_relative_error**2 * self._mean_squared_displacement

    def get_state(self, is_covered: bool) -> InputState:
        if not self.signal.has_samples:
            return InputState.ABSENT
        if not is_covered:
            return InputState.SILENT
        return InputState.ACTIVE if self.is_consistent else InputState.INCONSISTENT

    def measure_displacement(self, start_s: float, end_s: float) -> SensorDisplacement | None:
        """Return None unless valid samples cover the interval."""
        if not self.signal.has_samples:
            return None
        calibrator = self.calibrator
        offsets_s = calibrator.time_offset_s + calibrator.time_offset_sigma_s * _SIGMA_POINTS
        shifted_features = self.signal.compute_displacement(start_s, end_s, offsets_s)
        if shifted_features is None:
            return None
        _, features, _ = shifted_features
        earlier, displacement, later = shifted_features @ calibrator.coefficients.T
        latency_s = max(end_s + calibrator.time_offset_s - self.signal.newest_s, 0)
        latency_sigma = self._config.acceleration_sigma * latency_s * min(latency_s / 2, end_s - start_s)
        return SensorDisplacement(
            displacement,
            noise_variances=(self._noise_coefficients @ np.abs(features)) ** 2,
            calibration_variances=calibrator.covariances @ features @ features,
            timing_variances=((earlier - displacement) ** 2 + (later - displacement) ** 2) / 2 + latency_sigma**2,
        )

    def update_gains(self, gains: AdaptiveVariance, camera: CameraDisplacement, measured: SensorDisplacement) -> None:
        """Attribute to the sensor's noise what no other source of error explains."""
        explained = camera.variances[self.axes] + measured.calibration_variances + measured.timing_variances
        excess = (camera.displacement[self.axes] - measured.displacement) ** 2 - explained
        gains.add_sample(np.maximum(excess, 0) / measured.noise_variances)

    def process_segments(self, now_s: float) -> None:
        """Learn from the pending segments for which the samples at every candidate time offset have arrived."""
        while self.pending_segments:
            camera, is_calibration_segment = self.pending_segments[0]
            is_complete = self.signal.newest_s >= camera.end_s + self._config.max_time_offset_s
            if not is_complete and now_s < camera.end_s + MAX_CALIBRATION_DELAY_S:
                return
            self.pending_segments.popleft()
            measured = self.measure_displacement(camera.start_s, camera.end_s) if is_complete else None
            if measured is None:
                continue
            self._update_consistency(camera, measured)
            if is_calibration_segment:
                self.update_gains(self.segment_gains, camera, measured)
                self._update_calibration(camera, measured)

    def _update_consistency(self, camera: CameraDisplacement, measured: SensorDisplacement) -> None:
        displacement = camera.displacement[self.axes]
        explained = _EXPLAINED_CHI2 * (camera.variances[self.axes] + measured.compute_variances(1.0))
        squared_error = np.maximum((displacement - measured.displacement) ** 2 - explained, 0) @ self.metres_per_unit**2
        squared_displacement = (displacement**2 + explained) @ self.metres_per_unit**2
        rate = self._config.consistency_adaptation_rate
        self._mean_squared_error += rate * (squared_error - self._mean_squared_error)
        self._mean_squared_displacement += rate * (squared_displacement - self._mean_squared_displacement)

    def _update_calibration(self, camera: CameraDisplacement, measured: SensorDisplacement) -> None:
        config = self._config
        duration_s = camera.end_s - camera.start_s
        offsets_s = self.calibrator.candidate_offsets_s
        features = self.signal.compute_displacement(camera.start_s, camera.end_s, offsets_s)
        margin_s = config.max_time_offset_s
        if features is None or not self.signal.covers_interval(camera.start_s - margin_s, camera.end_s + margin_s, 0):
            return
        sigmas = np.sqrt(camera.variances[self.axes] + measured.noise_variances)
        speed = np.linalg.norm(camera.displacement * [1, 1, config.yaw_lever_m]) / duration_s
        segment = CalibrationSegment(features, camera.displacement[self.axes], sigmas)
        self.calibrator.add_segment(segment, is_moving=bool(speed > config.stationary_speed))
