"""The wheels and the gyro of one robot, and everything that is learned about them."""

import math

import numpy as np

from bev_odom2_ros.core.types import CalibratedValue, SensorStatus, SlipState
from bev_odom2_ros.odometry.config import SensorConfig
from bev_odom2_ros.odometry.sensors.calibrator import SensorCalibrator
from bev_odom2_ros.odometry.sensors.motion_sensor import MAX_CALIBRATION_DELAY_S, CameraDisplacement, MotionSensor
from bev_odom2_ros.odometry.sensors.signals import GyroSignal, WheelSignal
from bev_odom2_ros.odometry.sensors.slip_detector import SlipDetector

_HISTORY_S = 3 * MAX_CALIBRATION_DELAY_S
_X, _Y, _YAW = range(3)  # rows and columns of the wheels' coefficients
_GYRO_YAW, _GYRO_DURATION = range(2)


class SensorSuite:
    """Stamps are seconds in the camera's clock."""

    def __init__(self, config: SensorConfig) -> None:
        self.config = config
        self.wheels = MotionSensor(WheelSignal(config), config.wheels, config)
        self.gyro = MotionSensor(GyroSignal(config), config.gyro, config)
        self.slip = SlipDetector(self.wheels, config.slip)
        self._segment: CameraDisplacement | None = None

    @property
    def present_sensors(self) -> list[MotionSensor]:
        return [sensor for sensor in (self.wheels, self.gyro) if sensor.signal.has_samples]

    @property
    def trusted_sensors(self) -> list[MotionSensor]:
        sensors = [sensor for sensor in self.present_sensors if sensor.is_consistent]
        return [sensor for sensor in sensors if not (sensor is self.wheels and self.slip.is_decoupled)]

    def integrate_samples(self, previous_step_s: float) -> None:
        for sensor in (self.wheels, self.gyro):
            sensor.signal.integrate_queue(previous_step_s - _HISTORY_S)
            sensor.process_segments(previous_step_s)

    def add_camera_displacement(self, step: CameraDisplacement, is_reliable: bool) -> None:
        """Update the slip with every measured step, and the noise and the calibration with reliable ones."""
        self.slip.add_displacement(step, is_reliable)
        if is_reliable:
            self._extend_segment(step)

    def discard_pending_segments(self) -> None:
        """Call this when the clock jumps."""
        for sensor in (self.wheels, self.gyro):
            sensor.pending_segments.clear()

    def get_wheel_reference_scale(self) -> CalibratedValue:
        """Return the factor on the camera's distances that makes them the wheels'; 1 until it is known."""
        scale, sigma = _get_coefficient(self.wheels.calibrator, _X, _X)
        if sigma >= self.config.max_reference_scale_sigma * scale:
            return CalibratedValue(1.0, sigma)
        return CalibratedValue(1 / scale, sigma / scale**2)

    def build_status(
        self, start_s: float, end_s: float, is_measured: bool, calibration: dict[str, CalibratedValue]
    ) -> SensorStatus:
        wheel_state, gyro_state = (
            sensor.get_state(sensor.signal.covers_interval(start_s, end_s, sensor.calibrator.time_offset_s))
            for sensor in (self.wheels, self.gyro)
        )
        if not is_measured:
            return SensorStatus(wheel_state, gyro_state, SlipState.UNKNOWN, math.nan, calibration)
        return SensorStatus(wheel_state, gyro_state, self.slip.state, self.slip.ratio, calibration)

    def summarize_calibration(self, reference_height_m: float | None, scale_sigma: float) -> dict[str, CalibratedValue]:
        """`reference_height_m` is the stated height if the wheels set the scale. `scale_sigma` is the camera's own."""
        values = {}
        if self.wheels.signal.has_samples:
            calibrator = self.wheels.calibrator
            if reference_height_m is None:
                scale, sigma = _get_coefficient(calibrator, _X, _X)
                values["wheel_scale"] = CalibratedValue(scale, math.hypot(sigma, scale_sigma))
            else:
                scale, sigma = self.get_wheel_reference_scale()
                sigma_m = reference_height_m * math.hypot(sigma, scale_sigma)
                values["wheel_scale"] = CalibratedValue(1.0, 0.0)
                values["camera_height_m"] = CalibratedValue(reference_height_m * scale, sigma_m)
            values["wheel_yaw_scale"] = yaw_scale = _get_coefficient(calibrator, _YAW, _YAW)
            values["wheel_time_offset_s"] = CalibratedValue(calibrator.time_offset_s, calibrator.time_offset_sigma_s)
            # With the camera further by (x, y) than stated, a rotation appears to move the base by yaw * (-y, x).
            values["camera_x_correction_m"] = _get_coefficient(calibrator, _Y, _YAW, yaw_scale.value)
            values["camera_y_correction_m"] = _get_coefficient(calibrator, _X, _YAW, -yaw_scale.value)
        if self.gyro.signal.has_samples:
            calibrator = self.gyro.calibrator
            values["gyro_scale"] = gyro_scale = _get_coefficient(calibrator, 0, _GYRO_YAW)
            values["gyro_bias_rad_s"] = _get_coefficient(calibrator, 0, _GYRO_DURATION, -gyro_scale.value)
            values["gyro_time_offset_s"] = CalibratedValue(calibrator.time_offset_s, calibrator.time_offset_sigma_s)
        return values

    def _extend_segment(self, step: CameraDisplacement) -> None:
        segment = self._segment
        segment = segment.extend_with(step) if segment and segment.end_s == step.start_s else step
        self._segment = segment
        if segment.end_s - segment.start_s < self.config.segment_s:
            return
        self._segment = None
        for sensor in self.present_sensors:
            # A robust loss rejects only a minority, and a robot can be stuck for any length of time.
            is_calibration_segment = sensor is self.gyro or not self.slip.is_decoupled
            sensor.pending_segments.append((segment, is_calibration_segment))


def _get_coefficient(calibrator: SensorCalibrator, row: int, column: int, divisor: float = 1.0) -> CalibratedValue:
    divisor = math.copysign(max(abs(divisor), float(np.finfo(np.float32).eps)), divisor)
    sigma = math.sqrt(calibrator.covariances[row, column, column])
    return CalibratedValue(float(calibrator.coefficients[row, column]) / divisor, sigma / abs(divisor))
