"""For any input, the fusion's output is finite, and it converges again once the input is valid."""

import math
from dataclasses import replace

import numpy as np
import pytest
from gnss_scenarios import KARLSRUHE, create_scenario

from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.gnss.types import Mode
from bev_odom2_ros.pipeline.gnss_replay import merge_events, replay_events

INVALID_VALUES = [math.nan, math.inf, -math.inf, 0.0, -1.0, 89.9, 1e-300, 1e6, 1e300]


def assert_finite_estimate(estimate):
    assert np.isfinite([*estimate.pose, *estimate.covariance.ravel(), estimate.lateral_bound_m]).all()
    assert (np.diag(estimate.covariance) > 0).all()


@pytest.mark.parametrize("seed", [0, 1, 7])
def test_fusion_recovers_from_invalid_values_in_any_field(seed):
    rng = np.random.default_rng(seed)
    fusion = GnssFusion()

    def corrupt_values(values, probability):
        shape = np.shape(values)
        return np.where(rng.random(shape) < probability, rng.choice(INVALID_VALUES, shape), values)

    def corrupt_stamp(stamp_ns, probability):
        invalid_stamps_ns = [0, stamp_ns - 10**8 + 1, stamp_ns - 10**10, 2 * 10**18]
        return int(rng.choice(invalid_stamps_ns)) if rng.random() < probability else stamp_ns

    for index in range(1400):
        probability = 0.02 if 0 < index < 500 else 0.0
        yaw = index / 200
        pose = np.array([100 * math.sin(yaw), 100 - 100 * math.cos(yaw), yaw])
        stamp_ns = 1000 * NS_PER_S + index * NS_PER_S // 10
        variances = corrupt_values(np.full(3, 1e-3), probability)
        sample = OdometrySample(corrupt_stamp(stamp_ns, probability), corrupt_values(pose, probability), variances)
        estimate = fusion.add_odometry(sample)
        values = [*KARLSRUHE.from_plane(*pose[:2] + rng.normal(0, 0.3, 2)), 100.0, 0.3]
        fix = Fix(corrupt_stamp(stamp_ns, probability), *corrupt_values(values, probability).tolist())
        fusion.add_fix(replace(fix, status=-1) if rng.random() < probability else fix)
        if estimate:
            assert_finite_estimate(estimate)
    assert estimate.mode is Mode.GNSS
    assert KARLSRUHE.to_plane(*estimate.compute_coordinates()) == pytest.approx(pose[:2], abs=1.5)


def test_fusion_stays_accurate_with_3_percent_invalid_messages():
    rng = np.random.default_rng(0)
    scenario = create_scenario(150)

    def corrupt_event(event):
        if rng.random() > 0.03:
            return event
        is_fix = isinstance(event, Fix)
        if rng.random() < 0.3:
            stamps_ns = [0, event.stamp_ns - NS_PER_S // 5, 2 * event.stamp_ns if is_fix else 0]
            return replace(event, stamp_ns=int(rng.choice(stamps_ns)))
        if is_fix:
            field = rng.choice(["latitude", "longitude", "altitude", "sigma_m"])
            return replace(event, **{field: float(rng.choice(INVALID_VALUES))})
        return replace(event, **{rng.choice(["pose", "twist_variance"]): rng.choice(INVALID_VALUES, 3)})

    events = map(corrupt_event, merge_events(scenario.samples, scenario.fixes))
    estimates = list(replay_events(GnssFusion(GnssSettings(lateral_tolerance=1e4)), events))
    for estimate in estimates:
        assert_finite_estimate(estimate)
    position = KARLSRUHE.to_plane(*estimates[-1].compute_coordinates())
    assert position == pytest.approx(scenario.ground_truth[-1, :2], abs=2)
