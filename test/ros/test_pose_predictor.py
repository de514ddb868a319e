import math

import numpy as np
import pytest

from bev_odom2_ros.core.types import State, Step
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.ros.pose_predictor import PosePredictor

MS = 1_000_000


def build_step(stamp_ms, state=State.TRACKING):
    """Return a step at the origin, on a circle of radius 2 m that is driven at 1 rad/s."""
    motion = se2.exp(np.array([2.0, 0, 1.0]) * 0.1)
    return Step(stamp_ms * MS, (stamp_ms - 100) * MS, motion, np.eye(3), state, np.zeros(3), np.eye(3))


def test_predict_pose_follows_arc():
    predictor = PosePredictor(coast_time_s=1.0)
    predictor.add_step(build_step(1000), now_ns=1030 * MS)
    expected_pose = [2 * math.sin(0.5), 2 * (1 - math.cos(0.5)), 0.5]
    assert predictor.predict_pose(1500 * MS, now_ns=1400 * MS) == pytest.approx(expected_pose)


@pytest.mark.parametrize(("now_ms", "has_pose"), [(1630, True), (1631, False), (900, False)])
def test_predict_pose_expires_despite_lost_steps(now_ms, has_pose):
    predictor = PosePredictor(coast_time_s=0.5)
    predictor.add_step(build_step(1000), now_ns=1030 * MS)
    predictor.add_step(build_step(1500, State.LOST), now_ns=1530 * MS)
    assert (predictor.predict_pose(now_ms * MS, now_ms * MS) is not None) == has_pose
