"""A planar motion with its covariance, and first-order operations on it."""

from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class MotionEstimate:
    motion: Array  # dx, dy, dyaw
    covariance: Array  # (3, 3)

    @classmethod
    def create_identity(cls) -> "MotionEstimate":
        return cls(np.zeros(3), np.zeros((3, 3)))

    def scale_translation(self, factor: float) -> "MotionEstimate":
        gains = np.array([factor, factor, 1.0])
        return MotionEstimate(self.motion * gains, self.covariance * np.outer(gains, gains))

    def add_covariance(self, covariance: Array) -> "MotionEstimate":
        return MotionEstimate(self.motion, self.covariance + covariance)

    def transform_to_frame(self, target_from_source: Array) -> "MotionEstimate":
        """Return the motion of another frame on the same rigid body: T m T^-1, with T = `target_from_source`."""
        target_from_end = se2.compose_poses(target_from_source, self.motion)
        source_from_target = se2.invert_pose(target_from_source)
        outer_jacobian, _ = se2.compute_composition_jacobians(target_from_end, source_from_target)
        _, inner_jacobian = se2.compute_composition_jacobians(target_from_source, self.motion)
        jacobian = outer_jacobian @ inner_jacobian
        motion = se2.compose_poses(target_from_end, source_from_target)
        return MotionEstimate(motion, jacobian @ self.covariance @ jacobian.T)

    def compose_with(self, other: "MotionEstimate") -> "MotionEstimate":
        """Return this motion followed by the independent motion `other`."""
        own_jacobian, other_jacobian = se2.compute_composition_jacobians(self.motion, other.motion)
        covariance = (
            own_jacobian @ self.covariance @ own_jacobian.T + other_jacobian @ other.covariance @ other_jacobian.T
        )
        return MotionEstimate(se2.compose_poses(self.motion, other.motion), covariance)


def compute_innovation_chi2(first: MotionEstimate, second: MotionEstimate) -> float:
    """Return the squared Mahalanobis distance between two independent estimates of one motion."""
    innovation = second.motion - first.motion
    return float(innovation @ np.linalg.solve(first.covariance + second.covariance, innovation))


def fuse_estimates(primary: MotionEstimate, secondary: MotionEstimate, chi2_threshold: float) -> MotionEstimate:
    """Apply a robust Kalman update; per axis, `secondary` counts as an outlier from about `chi2_threshold` on."""
    innovation = secondary.motion - primary.motion
    covariance = primary.covariance + secondary.covariance
    chi2 = innovation**2 / np.diag(covariance)
    outlier_odds = np.exp(np.minimum(chi2 - chi2_threshold, 60) / 2)
    gain = primary.covariance @ np.linalg.inv(covariance + np.diag(outlier_odds * np.diag(covariance)))
    return MotionEstimate(primary.motion + gain @ innovation, primary.covariance - gain @ primary.covariance)
