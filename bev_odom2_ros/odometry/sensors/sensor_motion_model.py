"""The motion model with wheels and a gyro. Without their samples, it equals its fallback."""

import math
from itertools import pairwise

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.motion_model import Extrapolation, MotionModel, integrate_displacement
from bev_odom2_ros.odometry.sensors.motion_sensor import CameraDisplacement, MotionSensor, SensorDisplacement
from bev_odom2_ros.odometry.sensors.sensor_suite import SensorSuite
from bev_odom2_ros.utils.arrays import Array

_DISAGREEMENT_CHI2 = 9.0
_MAX_ARC_S = 0.5  # a longer motion is integrated piecewise
_MAX_ARC_COUNT = 1000


class SensorMotionModel:
    """Fuses the trusted sensors and the fallback per axis, weighted by their learned variances."""

    def __init__(self, sensors: SensorSuite, fallback: MotionModel) -> None:
        self._sensors = sensors
        self._fallback = fallback
        self._clock_offset_ns = 0
        self._measured_ns: int | None = None
        # The last prior's interval and measurements, which the update reuses.
        self._predicted_interval = (0, 0)
        self._predicted_displacements: dict[MotionSensor, SensorDisplacement] = {}

    def convert_to_stamp_s(self, time_ns: int) -> float:
        return (time_ns - self._clock_offset_ns) / NS_PER_S

    def set_clock_offset(self, offset_ns: int) -> None:
        """`offset_ns` is the odometer's time minus the stamp."""
        self._clock_offset_ns = offset_ns
        self._sensors.discard_pending_segments()

    def can_dead_reckon(self, start_ns: int, end_ns: int) -> bool:
        wheels = self._sensors.wheels
        if wheels not in self._sensors.trusted_sensors:
            return False
        start_s, end_s = map(self.convert_to_stamp_s, (start_ns, end_ns))
        return wheels.signal.covers_interval(start_s, end_s, wheels.calibrator.time_offset_s)

    def predict_motion(self, start_ns: int, end_ns: int) -> MotionEstimate:
        prior = self._fallback.predict_motion(start_ns, end_ns)
        self._predicted_interval = (start_ns, end_ns)
        self._predicted_displacements = self._measure_displacements(self._sensors.present_sensors, start_ns, end_ns)
        sensors = [sensor for sensor in self._sensors.trusted_sensors if sensor in self._predicted_displacements]
        if not sensors or end_ns == start_ns:
            return prior
        if self._sensors.wheels in sensors and end_ns - start_ns > _MAX_ARC_S * NS_PER_S:
            return self.extrapolate_motion(start_ns, end_ns, 0.0).increment
        displacement = se2.log(prior.motion)
        variances = prior.covariance.diagonal().copy()
        for sensor in sensors:
            measured = self._predicted_displacements[sensor]
            sensor_variances = measured.compute_variances(sensor.step_gains.value)
            _fuse_axes(displacement[sensor.axes], variances[sensor.axes], measured.displacement, sensor_variances)
        return integrate_displacement(displacement, np.diag(variances))

    def extrapolate_motion(self, start_ns: int, end_ns: int, coast_s: float) -> Extrapolation:
        if not self._measure_displacements(self._sensors.trusted_sensors, (start_ns + end_ns) // 2, end_ns):
            return self._fallback.extrapolate_motion(start_ns, end_ns, coast_s)
        duration_ns = end_ns - start_ns
        arc_count = min(math.ceil(duration_ns / NS_PER_S / self._sensors.config.integration_step_s), _MAX_ARC_COUNT)
        increment = MotionEstimate.create_identity()
        is_dead_reckoned = True
        for arc_interval in pairwise(start_ns + duration_ns * index // arc_count for index in range(arc_count + 1)):
            arc = self._extrapolate_arc(*arc_interval, coast_s)
            increment = increment.compose_with(arc.increment)
            is_dead_reckoned &= arc.is_dead_reckoned
        return Extrapolation(increment, is_dead_reckoned)

    def update_velocity(self, start_ns: int, end_ns: int, increment: MotionEstimate, is_reliable: bool) -> None:
        self._fallback.update_velocity(start_ns, end_ns, increment, is_reliable)
        self._measured_ns = end_ns
        if not self._sensors.present_sensors:
            return
        start_s, end_s = map(self.convert_to_stamp_s, (start_ns, end_ns))
        step = CameraDisplacement(start_s, end_s, se2.log(increment.motion), increment.covariance.diagonal())
        if self._predicted_interval == (start_ns, end_ns):
            for sensor, measured in self._predicted_displacements.items():
                sensor.update_gains(sensor.step_gains, step, measured)
        self._sensors.add_camera_displacement(step, is_reliable)

    def _measure_displacements(
        self, sensors: list[MotionSensor], start_ns: int, end_ns: int
    ) -> dict[MotionSensor, SensorDisplacement]:
        start_s, end_s = map(self.convert_to_stamp_s, (start_ns, end_ns))
        return {sensor: measured for sensor in sensors if (measured := sensor.measure_displacement(start_s, end_s))}

    def _extrapolate_arc(self, start_ns: int, end_ns: int, coast_s: float) -> Extrapolation:
        """Sensor errors are correlated in time, so an arc adds the growth of the whole outage's variance."""
        if self._measured_ns is None:
            self._measured_ns = start_ns
        duration_s = (end_ns - start_ns) / NS_PER_S
        elapsed_s = max(start_ns - self._measured_ns, 0) / NS_PER_S
        noise_growth = 1 + 2 * min(elapsed_s, self._sensors.config.error_correlation_s) / duration_s
        calibration_growth = 1 + 2 * elapsed_s / duration_s
        displacements = self._measure_displacements(self._sensors.trusted_sensors, start_ns, end_ns)
        fallback = self._fallback.extrapolate_motion(start_ns, end_ns, coast_s).increment
        displacement = se2.log(fallback.motion)
        variances = fallback.covariance.diagonal().copy()
        for index, (sensor, measured) in enumerate(displacements.items()):
            # The step gains react first when a sensor fails just before the outage.
            noise_gains = np.maximum(noise_growth * sensor.segment_gains.value, sensor.step_gains.value)
            sensor_variances = (
                noise_gains * measured.noise_variances
                + calibration_growth * measured.calibration_variances
                + measured.timing_variances
            )
            if index == 0:
                displacement[sensor.axes] = measured.displacement
                variances[sensor.axes] = sensor_variances
            else:
                _fuse_axes(displacement[sensor.axes], variances[sensor.axes], measured.displacement, sensor_variances)
        return Extrapolation(
            integrate_displacement(displacement, np.diag(variances)), self._sensors.wheels in displacements
        )


def _fuse_axes(means: Array, variances: Array, other_means: Array, other_variances: Array) -> None:
    """Update `means` and `variances` in place by inverse-variance weighting; if two disagree, span both."""
    innovations = other_means - means
    total_variances = variances + other_variances
    gains = variances / total_variances
    means += gains * innovations
    variances *= 1 - gains
    variances += np.maximum(innovations**2 - _DISAGREEMENT_CHI2 * total_variances, 0) / 4
