import numpy as np
import pytest

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, fuse_estimates

from odometry_helpers import compute_numerical_jacobian

FIRST = MotionEstimate(np.array([0.4, 0.05, 0.7]), np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]))
SECOND = MotionEstimate(np.array([-0.2, 0.3, -0.4]), np.diag([1.0, 3.0, 2.0]))


def test_composition_covariance_matches_central_differences():
    first_jacobian = compute_numerical_jacobian(lambda pose: se2.compose_poses(pose, SECOND.motion), FIRST.motion)
    second_jacobian = compute_numerical_jacobian(lambda pose: se2.compose_poses(FIRST.motion, pose), SECOND.motion)
    expected = first_jacobian @ FIRST.covariance @ first_jacobian.T
    expected += second_jacobian @ SECOND.covariance @ second_jacobian.T
    assert FIRST.compose_with(SECOND).covariance == pytest.approx(expected)


def test_frame_transform_covariance_matches_central_differences():
    def transform_motion(motion):
        return MotionEstimate(motion, FIRST.covariance).transform_to_frame(SECOND.motion).motion

    jacobian = compute_numerical_jacobian(transform_motion, FIRST.motion)
    assert FIRST.transform_to_frame(SECOND.motion).covariance == pytest.approx(jacobian @ FIRST.covariance @ jacobian.T)


@pytest.mark.parametrize(("secondary_x", "expected_x"), [(2, 1), (100, 0)])
def test_fusion_averages_inlier_and_ignores_outlier(secondary_x, expected_x):
    primary, secondary = (MotionEstimate(np.array([x, 0.0, 0.0]), np.eye(3)) for x in (0, secondary_x))
    assert fuse_estimates(primary, secondary, 9).motion[0] == pytest.approx(expected_x, abs=0.05)
