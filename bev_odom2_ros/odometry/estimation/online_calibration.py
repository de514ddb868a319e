"""Everything that the estimator learns about the camera while it runs."""

import math

import numpy as np

from bev_odom2_ros.core.types import CameraCalibration
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.estimation.config import EstimationConfig
from bev_odom2_ros.odometry.estimation.ground_plane_filter import GroundPlaneFilter
from bev_odom2_ros.odometry.estimation.lens_filter import LensFilter
from bev_odom2_ros.odometry.estimation.mount_yaw_filter import MountYawFilter
from bev_odom2_ros.odometry.estimation.residuals import NORMAL, WOBBLE
from bev_odom2_ros.odometry.estimation.shutter_filter import ShutterFilter
from bev_odom2_ros.odometry.estimation.solver import Solution, compute_calibration_evidence
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.utils.arrays import Array


class OnlineCalibration:
    def __init__(self, camera: VirtualCamera, mount: Mount, readout_s: float | None, config: EstimationConfig) -> None:
        self._mount = mount
        self._config = config
        self.ground_plane = GroundPlaneFilter(config.ground_plane)
        self.shutter = ShutterFilter(readout_s, config.shutter)
        self.lens = LensFilter(camera, config.lens)
        self._mount_yaw = MountYawFilter(config.mount_yaw)

    @property
    def base_from_level(self) -> Array:
        return np.asarray(self._mount.base_from_level + np.array([0, 0, self._mount_yaw.correction]))

    @property
    def summary(self) -> CameraCalibration:
        normal_x, normal_y = self.ground_plane.normal_xy
        focal_correction, radial_correction = self.lens.correction.tolist()
        return CameraCalibration(
            pitch_correction=-math.atan(normal_x),
            roll_correction=math.atan(normal_y),
            yaw_correction=self._mount_yaw.correction,
            readout_s=self.shutter.readout_s,
            readout_sigma_s=self.shutter.sigma_s,
            focal_correction=focal_correction,
            radial_correction=radial_correction,
        )

    def update_estimates(self, solution: Solution, estimate: MotionEstimate, interval_s: float) -> None:
        """Take the `solution` of a new keyframe, and the final `estimate` that it led to.

        A solution at another scale than the landmarks' has taken something else for the ground, and is skipped.
        """
        config, motion = self._config, solution.motion
        distances = math.hypot(*estimate.motion[:2]), math.hypot(*motion.planar_motion[:2])
        if not math.isclose(*distances, rel_tol=config.ground_plane.scale_tolerance):
            return
        self.ground_plane.update_normal(motion, np.diag(solution.covariance)[NORMAL:WOBBLE])
        # The priors of the normal and the wobble follow the calibration, so they must not count as evidence for it.
        sigmas = solution.problem.prior_sigmas.copy()
        sigmas[NORMAL:WOBBLE] = config.ground_plane.mount_sigma
        sigmas[WOBBLE:] = np.maximum(sigmas[WOBBLE:], config.shutter.evidence_wobble_sigma)
        hessian, gradient = compute_calibration_evidence(solution, sigmas, config.solver)
        self.shutter.update_readout(hessian[0, 0], gradient[0], motion.readout_ratio, interval_s)
        self.shutter.update_vibration(solution)
        self.lens.update_correction(hessian[1:, 1:], gradient[1:], motion.planar_motion, interval_s)
        heights_from_metres = np.array([1 / self._mount.height_m, 1 / self._mount.height_m, 1])
        base_estimate = estimate.transform_to_frame(self._mount.base_from_level * heights_from_metres)
        self._mount_yaw.update_correction(base_estimate.motion)
