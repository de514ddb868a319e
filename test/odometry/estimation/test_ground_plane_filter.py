from types import SimpleNamespace

import numpy as np
import pytest

from bev_odom2_ros.odometry.estimation.config import GroundPlaneConfig
from bev_odom2_ros.odometry.estimation.ground_plane_filter import GroundPlaneFilter


def update_filter(plane_filter, normal_xy):
    motion = SimpleNamespace(translation=np.array([0.5, 0, 0]), ground_normal_xy=np.array(normal_xy))
    plane_filter.update_normal(motion, np.zeros(2))


def test_filter_converges_to_normal_within_limit():
    plane_filter = GroundPlaneFilter(GroundPlaneConfig())
    for _ in range(20):
        update_filter(plane_filter, [0.25, -0.1])
    assert plane_filter.normal_xy == pytest.approx([0.25, -0.1], abs=1e-3)


def test_diverged_filter_returns_to_stated_mount():
    plane_filter = GroundPlaneFilter(GroundPlaneConfig())
    initial_sigmas = plane_filter.prior_sigmas
    update_filter(plane_filter, [0.35, 0])
    update_filter(plane_filter, [0.6, 0.4])
    assert not plane_filter.normal_xy.any()
    assert plane_filter.prior_sigmas == pytest.approx(initial_sigmas)
