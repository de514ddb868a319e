"""Accuracy, outages, outliers and initialisation of the GNSS fusion."""

import math
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
from gnss_scenarios import KARLSRUHE, create_constant_speed, create_scenario, get_time_s

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.fix_validator import RejectionReason
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.types import Mode
from bev_odom2_ros.pipeline.gnss_replay import merge_events, replay_events

OUTAGE_MODES = [Mode.GNSS, Mode.DEAD_RECKONING, Mode.RECOVERING, Mode.GNSS]


def test_fusion_meets_targets_over_independent_outages():
    outage_count = int(os.environ.get("BEV_ODOM2_OUTAGE_COUNT", "6"))  # 200 for the figures in docs/gnss.md
    rows = []
    for seed in range(outage_count):
        start_s = 30 + seed % 20
        run = create_scenario(start_s + 31, seed).drop_fixes(start_s).run_fusion(lateral_tolerance=100)
        end_times_s = (start_s + 10, start_s + 30)
        rows.append([(abs(run.errors[time_s][1]), run.estimates[time_s].lateral_bound_m) for time_s in end_times_s])
    errors, bounds = np.array(rows).T
    coverage = (errors <= bounds).mean(axis=1)
    within_limit = (errors <= [[1.83], [3.66]]).mean(axis=1)
    print(f"10, 30 s: median {np.median(errors, axis=1)}, within the limit {within_limit}, in the bound {coverage}")
    assert (within_limit >= [0.99, 0.95]).all()
    assert (coverage >= 0.9 - 1 / outage_count).all()
    assert (np.median(bounds, axis=1) < [1.83, 4.5]).all()
    if outage_count >= 200:
        assert ((coverage >= 0.9) & (coverage <= 0.99)).all()


@pytest.mark.parametrize(
    ("odometry_errors", "min_coverage"),
    [({}, 0.95), ({"yaw_bias": 0.01, "scale": 1.1}, 0.85)],
    ids=["camera", "wheels"],
)
def test_bound_holds_for_outage_in_first_seconds(odometry_errors, min_coverage):
    is_inside = []
    for seed in range(24):
        start_s = 1 + seed % 6
        run = create_scenario(start_s + 10, seed, **odometry_errors).drop_fixes(start_s).run_fusion()
        is_inside.append(run.compute_coverage(start_s + 10))
    assert np.mean(is_inside) >= min_coverage


def test_scale_error_is_estimated_within_200_m():
    for seed in range(4):
        scenario = create_scenario(25, seed, speed=create_constant_speed(8.0), scale=1.1)
        true_length_m, odometry_length_m = (
            np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).sum()
            for poses in (scenario.ground_truth, np.array([sample.pose for sample in scenario.samples]))
        )
        assert scenario.run_fusion().fusion.scale == pytest.approx(true_length_m / odometry_length_m, rel=0.01)


def test_yaw_rate_bias_is_estimated():
    run = create_scenario(110, yaw_bias=0.004).drop_fixes(100).run_fusion()
    assert run.fusion.filters.yaw_biases @ [6.5, 1, 0] == pytest.approx(-0.004, rel=0.25)
    assert abs(run.errors[110][1]) < 1


def test_fusion_compensates_lever_arm_and_latency():
    scenario = create_scenario(60, antenna=(-1.5, 0.8)).drop_fixes(45, 55)
    run = scenario.run_fusion(latency_s=1.0, antenna_x=-1.5, antenna_y=0.8)
    assert run.compute_max_error(20, 45) < 0.7
    assert run.get_modes() == OUTAGE_MODES


@pytest.mark.parametrize(
    ("datum", "start"),
    [
        pytest.param(Datum(-16.8, 179.9999), (0, 0), id="antimeridian"),
        pytest.param(Datum(0.0003, 30), (0, 0), id="equator"),
        pytest.param(Datum(80, 15), (0, 0), id="80 north"),
        pytest.param(KARLSRUHE, (70e3, -70e3), id="100 km from the datum"),
    ],
)
def test_fusion_is_accurate_at_any_coordinates(datum, start):
    scenarios = [create_scenario(50, seed, datum=datum, start=start).drop_fixes(35, 45) for seed in range(4)]
    if datum.longitude > 179 or abs(datum.latitude) < 1:
        assert len({(fix.latitude > 0, fix.longitude > 0) for scenario in scenarios for fix in scenario.fixes}) == 2
    for scenario in scenarios[:2]:
        run = scenario.run_fusion(datum_latitude=datum.latitude, datum_longitude=datum.longitude)
        assert run.compute_max_error(15) < 2
        position = datum.to_plane(*run.estimates[30].compute_coordinates())
        assert position == pytest.approx(scenario.ground_truth[300, :2], abs=0.7)


@pytest.mark.parametrize(
    ("corrupt_fix", "reason"),
    [
        pytest.param(lambda fix, _: None, None, id="silence"),
        pytest.param(lambda fix, _: replace(fix, status=-1), RejectionReason.NO_FIX, id="status"),
        pytest.param(lambda fix, _: replace(fix, latitude=math.nan), RejectionReason.NO_FIX, id="NaN"),
        pytest.param(lambda fix, _: replace(fix, latitude=0.0, longitude=0.0), RejectionReason.NO_FIX, id="zeros"),
        pytest.param(lambda fix, _: replace(fix, sigma_m=10.0), RejectionReason.SIGMA_ABOVE_LIMIT, id="max_sigma"),
        pytest.param(
            lambda fix, _: replace(fix, latitude=fix.latitude + 3e-5, sigma_m=6.0),
            RejectionReason.INFLATED_COVARIANCE,
            id="inflated",
        ),
        pytest.param(
            lambda fix, last: replace(last, stamp_ns=fix.stamp_ns), RejectionReason.FROZEN_POSITION, id="frozen"
        ),
        pytest.param(
            lambda fix, _: replace(fix, latitude=fix.latitude + 1e-4), RejectionReason.OUTLIER, id="multipath step"
        ),
        pytest.param(
            lambda fix, _: replace(fix, longitude=fix.longitude + (2 + get_time_s(fix) * 7 % 3) * 1e-4),
            RejectionReason.OUTLIER,
            id="multipath scatter",
        ),
    ],
)
def test_fusion_dead_reckons_through_outage(corrupt_fix, reason):
    scenario = create_scenario(60)
    run = scenario.map_fixes(40, 50, lambda fix: corrupt_fix(fix, scenario.fixes[199])).run_fusion()
    assert run.get_modes() == OUTAGE_MODES
    assert set(run.fusion.rejection_counts) == {reason} - {None}
    assert run.estimates[49.5].outage_s == pytest.approx(9.7, abs=0.11)
    assert run.compute_max_error(15) < 2
    errors = [run.errors[time_s][:2] for time_s in run.select_times(10)]
    assert np.linalg.norm(np.diff(errors, axis=0), axis=1).max() < 0.3


def test_mode_expires_above_tolerance_and_recovers():
    run = create_scenario(110).drop_fixes(30, 90).run_fusion(lateral_tolerance=1.83)
    assert run.get_modes() == [Mode.GNSS, Mode.DEAD_RECKONING, Mode.EXPIRED, Mode.RECOVERING, Mode.GNSS]
    for time_s in run.select_times(31.1, 90):
        estimate = run.estimates[time_s]
        assert (estimate.mode is Mode.EXPIRED) == (estimate.lateral_bound_m > 1.83)
    assert run.compute_max_error(97) < 0.7


@pytest.mark.parametrize("seed", range(2))
def test_pose_starts_at_first_fix_with_consistent_heading_variance(seed):
    run = create_scenario(40, seed, speed=lambda times_s: 2.0 * (times_s > 20)).run_fusion()
    assert min(run.estimates) == 0
    assert {run.estimates[time_s].mode for time_s in run.select_times(0, 21)} == {Mode.WAITING}
    assert run.estimates[20].covariance[2, 2] == pytest.approx(math.pi**2 / 3)
    assert run.estimates[26].mode is Mode.GNSS
    assert run.compute_max_yaw_sigmas() < 3.5
    assert run.compute_max_sigmas() < 4.5


@pytest.mark.parametrize("error_deg", [5, 90, 180])
def test_initial_heading_is_used_and_corrected_if_wrong(error_deg):
    scenario = create_scenario(30, speed=lambda times_s: 2.0 * (times_s > 5))
    run = scenario.run_fusion(initial_heading=math.degrees(scenario.ground_truth[0, 2]) + error_deg)
    assert run.estimates[0].mode is Mode.GNSS
    assert abs(run.errors[1][2]) == pytest.approx(math.radians(error_deg), abs=1e-3)
    assert math.sqrt(run.estimates[1].covariance[2, 2]) == pytest.approx(math.radians(10), rel=0.1)
    assert abs(run.errors[30][2]) < 0.1
    assert run.compute_max_error(25) < 1


def test_heading_is_estimated_at_low_speed():
    run = create_scenario(200, speed=create_constant_speed(0.1), sigma_m=1.0).run_fusion()
    assert run.estimates[200].mode is Mode.GNSS
    assert abs(run.errors[200][2]) < 0.1


def test_bound_is_constant_at_standstill_in_outage():
    scenario = create_scenario(110, speed=lambda times_s: np.clip(3 * (np.abs(times_s - 75) - 30), 0, 8))
    estimates = scenario.drop_fixes(40).run_fusion().estimates
    assert estimates[104].pose == pytest.approx(estimates[46].pose, abs=0.01)
    assert estimates[104].lateral_bound_m == pytest.approx(estimates[46].lateral_bound_m, rel=0.01)


@pytest.mark.parametrize("speed", [create_constant_speed(-3.0), lambda times_s: np.clip(35 - times_s, -3, 3)])
def test_fusion_is_accurate_in_reverse(speed):
    run = create_scenario(50, speed=speed).drop_fixes(32, 47).run_fusion()
    assert run.compute_max_error(15) < 1
    assert abs(run.errors[46][2]) < 0.03


def test_distant_cluster_is_rejected_after_outage():
    run = create_scenario(100).drop_fixes(40, 55).offset_fixes(55, 85, 700).run_fusion(lateral_tolerance=50)
    assert run.compute_max_error(15) < 10
    assert run.get_modes() == OUTAGE_MODES
    assert run.compute_max_error(92) < 0.7


@pytest.mark.parametrize(("duration_s", "offset_m", "recovered_s"), [(25, 12, 52), (25, 700, 62), (0.1, 700, 12)])
def test_fusion_recovers_from_wrong_first_fixes(duration_s, offset_m, recovered_s):
    run = create_scenario(70).offset_fixes(0, duration_s, offset_m).run_fusion()
    assert run.compute_max_error(recovered_s) < 1
    assert run.estimates[70].mode is Mode.GNSS


def test_second_publisher_is_rejected_and_counted():
    scenario = create_scenario(60)
    foreign_fixes = [
        replace(fix, stamp_ns=fix.stamp_ns + 1000, latitude=fix.latitude + 1e-3) for fix in scenario.fixes[50::5]
    ]
    run = replace(scenario, fixes=scenario.fixes + foreign_fixes).run_fusion()
    assert run.fusion.rejection_counts == {RejectionReason.OUTLIER: len(foreign_fixes)}
    assert run.get_modes() == [Mode.GNSS]
    assert run.compute_max_error(15) < 0.7


def test_fusion_tolerates_underreported_sigma():
    scenario = create_scenario(60, sigma_m=1.5).map_fixes(0, 60, lambda fix: replace(fix, sigma_m=0.5))
    assert scenario.run_fusion().compute_max_error(30) < 1.5


@pytest.mark.parametrize(("gap_s", "is_reset"), [(0, True), (2, False), (5, True), (20, True)])
def test_fusion_recovers_from_odometry_gap_or_reset(gap_s, is_reset):
    scenario = create_scenario(80)
    before = scenario.samples[:300]
    after = scenario.samples[300 + 10 * gap_s :]
    origin = after[0].pose if is_reset else se2.compose_poses(after[0].pose, se2.invert_pose(before[-1].pose))
    after = [replace(sample, pose=se2.compute_relative_pose(origin, sample.pose)) for sample in after]
    run = replace(scenario, samples=before + after).run_fusion()
    for time_s in run.select_times(10):
        assert math.hypot(*run.errors[time_s][:2]) < 4 * run.estimates[time_s].sigma_m + 0.3
    assert run.compute_max_error(38 + gap_s) < 1
    assert run.estimates[80].mode is Mode.GNSS


def test_fixes_before_first_odometry_are_not_rejected():
    run = create_scenario(10).drop_odometry(0, 5).run_fusion()
    assert not run.fusion.rejection_counts
    assert min(run.estimates) == 5


def test_fusion_restarts_in_same_map_after_time_jump():
    scenario = create_scenario(20).drop_fixes(0, 0.1)  # so that both passes start with odometry
    fusion = GnssFusion()
    events = merge_events(scenario.samples, scenario.fixes)
    first_pass, second_pass = (list(replay_events(fusion, events)) for _ in range(2))
    assert second_pass[-1].pose == pytest.approx(first_pass[-1].pose, abs=1e-6)


def test_fusion_memory_is_bounded():
    short_size, long_size = (
        len(pickle.dumps(create_scenario(duration_s).offset_fixes(10, 12, 700).run_fusion().fusion))
        for duration_s in (50, 200)
    )
    assert long_size < 1.02 * short_size
