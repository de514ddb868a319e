import numpy as np
import pytest

from bev_odom2_ros.odometry.estimation.config import HypothesisConfig
from bev_odom2_ros.odometry.estimation.hypothesis_selector import HypothesisSelector
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.types import Landmarks, RefinementResult


def create_estimate(dx, sigma):
    return MotionEstimate(np.array([dx, 0.0, 0.0]), sigma**2 * np.eye(3))


def select_after_smooth_motion(supports_by_dx, prior_sigma):
    def create_result(dx, support):
        return RefinementResult(
            estimate=create_estimate(dx, 0.001),
            solution=None,
            support=support,
            ground_points=np.zeros((0, 2)),
            landmarks=Landmarks.create_empty(),
            has_ground=True,
        )

    selector, prior = HypothesisSelector(HypothesisConfig(), 9.0), create_estimate(0.2, prior_sigma)
    for _ in range(20):
        selector.select_hypothesis([create_result(0.2, 300)], prior)
    return selector.select_hypothesis([create_result(*item) for item in supports_by_dx.items()], prior).estimate


def test_continuity_decides_between_aliases_of_periodic_floor():
    estimate = select_after_smooth_motion({-0.05: 420, 0.2: 300}, prior_sigma=0.02)
    assert estimate.motion[0] == pytest.approx(0.2)
    assert estimate.covariance[0, 0] < 0.01**2


def test_overwhelming_support_overrules_prior():
    assert select_after_smooth_motion({0.4: 300, 0.2: 15}, prior_sigma=0.02).motion[0] == pytest.approx(0.4)


def test_covariance_spans_undecided_hypotheses():
    estimate = select_after_smooth_motion({-0.05: 310, 0.2: 300}, prior_sigma=1.0)
    assert 0.1 < np.sqrt(estimate.covariance[0, 0]) < 0.25
