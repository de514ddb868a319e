"""Faults of the odometry, the receiver and the clocks: the pose is corrected, or its covariance covers the error."""

import cmath

import numpy as np
import pytest
from gnss_scenarios import create_constant_speed, create_scenario

from bev_odom2_ros.gnss.fix_validator import RejectionReason
from bev_odom2_ros.gnss.types import Mode


def create_agile_scenario(duration_s):
    """Return a small robot with RTK whose speed and turn rate vary, so that a clock offset is observable."""
    return create_scenario(duration_s, speed=lambda t: 1.5 + 0.7 * np.sin(t / 2), sigma_m=0.02, curvature=0.3)


@pytest.mark.parametrize(
    ("speed", "sigma_m"),
    [
        (0.5, 0.02),
        pytest.param(0.5, 0.5, marks=pytest.mark.xfail(reason="the error reaches 6.6 sigma", raises=AssertionError)),
        (5.0, 0.02),
        (5.0, 0.5),
        (15.0, 0.02),
        (15.0, 0.5),
    ],
)
def test_fixes_override_stuck_odometry(speed, sigma_m):
    scenario = create_scenario(55, speed=create_constant_speed(speed), sigma_m=sigma_m)
    run = scenario.map_odometry(20, 40, np.zeros_like).run_fusion()
    detection_time_s = 7 if speed < 2 * sigma_m else 1
    assert run.compute_max_sigmas(20 + detection_time_s, 40) < 6
    assert run.compute_max_error(33, 40) < 3
    assert run.compute_max_error(50) < 2
    assert run.estimates[55].mode is Mode.GNSS


@pytest.mark.parametrize(
    "corrupt_steps",
    [
        pytest.param(np.negative, id="reversed"),
        pytest.param(lambda steps: steps * [2, 2, 1], id="scale"),
        pytest.param(lambda steps: steps * [1, 1, -1], id="yaw sign"),
        pytest.param(lambda steps: steps + np.array([0, 0, 0.01]), id="yaw rate"),
        pytest.param(lambda steps: np.random.default_rng(0).normal(0, 0.2, steps.shape), id="noise"),
    ],
)
def test_fixes_override_wrong_odometry(corrupt_steps):
    run = create_scenario(50).map_odometry(20, 50, corrupt_steps).run_fusion()
    assert run.compute_max_sigmas(25) < 6
    assert run.compute_max_error(30) < 3
    assert run.estimates[50].mode is Mode.GNSS


def test_fixes_override_odometry_that_slips_at_standstill():
    scenario = create_scenario(50, speed=lambda times_s: np.clip(20 - times_s, 0, 2))
    run = scenario.map_odometry(25, 50, lambda steps: steps + np.array([0.1, 0, 0])).run_fusion()
    assert run.compute_max_error(40) < 3


@pytest.mark.parametrize(
    ("direction", "min_coverage"),
    [
        (1, 0.95),
        pytest.param(1j, 0.7, marks=pytest.mark.xfail(reason="the error reaches 9.2 sigma", raises=AssertionError)),
    ],
    ids=["longitudinal", "lateral"],
)
def test_multipath_drift_widens_bound_and_correct_fixes_return(direction, min_coverage):
    """On a straight path, a lateral drift is nearly indistinguishable from a yaw error of the odometry."""
    coverages = []
    for seed, (speed, drift_rate) in enumerate([(8, 0.3), (3, 0.15), (6, -0.5)] * 2):
        scenario = create_scenario(60, seed, speed=create_constant_speed(speed), curvature=0.004)
        velocity = direction * cmath.rect(drift_rate, scenario.ground_truth[400, 2])
        run = scenario.offset_fixes(30, 50, velocity=velocity).run_fusion()
        coverages.append(run.compute_coverage(30, 55))
        assert run.compute_max_sigmas(30) < 6
        assert run.compute_max_error(56) < 1
        assert run.estimates[57].mode is Mode.GNSS
    print(f"in the bound: {np.round(coverages, 2)}")
    assert np.mean(coverages) >= min_coverage


@pytest.mark.parametrize("offset_s", [0.0, 0.1, -0.1, -0.6, 2.0])
def test_clock_offset_is_estimated(offset_s):
    run = create_agile_scenario(45).run_fusion(stamp_offset_s=offset_s)
    assert run.fusion.time_offset_s == pytest.approx(-offset_s, abs=0.025)
    assert run.compute_max_error(35) < 0.08
    assert run.compute_max_sigmas(35) < 4


def test_covariance_covers_unobservable_clock_offset():
    scenario = create_scenario(20, speed=create_constant_speed(10.0), sigma_m=0.02, curvature=0)
    run = scenario.run_fusion(stamp_offset_s=0.1)
    assert run.compute_max_error(5) > 0.5
    assert run.compute_max_sigmas(5) < 6


@pytest.mark.parametrize(
    ("offset_s", "reason"), [(18, RejectionReason.STAMP_AHEAD), (-18, RejectionReason.STAMP_BEHIND)]
)
def test_large_clock_offset_is_rejected_unless_configured(offset_s, reason):
    scenario = create_agile_scenario(30)
    run = scenario.run_fusion(stamp_offset_s=offset_s)
    assert not run.estimates
    assert run.fusion.rejection_reason is reason
    assert run.fusion.fix_lead_s == pytest.approx(offset_s, abs=0.2)
    assert scenario.run_fusion(stamp_offset_s=offset_s, fix_time_offset=-offset_s).compute_max_error(10) < 0.1


@pytest.mark.parametrize("speed", [6.0, -4.0])
def test_pose_follows_fixes_without_odometry(speed):
    scenario = create_scenario(55, speed=create_constant_speed(speed), curvature=0.03)
    run = scenario.drop_odometry(20, 40).run_fusion()
    times_s = run.select_times(21.2, 40)
    assert len(times_s) == 94
    assert run.get_modes() == [Mode.GNSS]
    assert run.compute_max_error(20) < 2
    assert run.compute_max_sigmas(20) < 4.5
    assert np.ptp(scenario.ground_truth[200:400, 2]) > 0.4
    assert max(abs(run.errors[time_s][2]) for time_s in times_s) < 0.4
    assert run.compute_max_yaw_sigmas(20) < 4


def test_mode_expires_without_odometry_and_valid_fixes():
    scenario = create_scenario(40).drop_odometry(20).offset_fixes(25, 40, np.nan)
    run = scenario.run_fusion()
    assert run.get_modes() == [Mode.GNSS, Mode.DEAD_RECKONING, Mode.EXPIRED]
    assert run.compute_max_sigmas(20) < 4.5
