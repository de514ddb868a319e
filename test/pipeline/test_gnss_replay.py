"""The `bridge` command and the replay behind it, on simulated bags and on real recordings."""

import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from gnss_scenarios import KARLSRUHE, RATE_HZ, START_S, create_constant_speed, create_scenario
from rosbags.rosbag2 import StoragePlugin

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.bag_writer import create_bag
from bev_odom2_ros.formats.results import read_results
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.pipeline.gnss_inputs import extract_odometry_samples
from bev_odom2_ros.pipeline.gnss_replay import merge_events, sweep_outages
from bev_odom2_ros.simulation.receiver import simulate_fixes

from helpers import ROOT

RELEASE_DIRECTORY = ROOT / "test/fixtures/release_0.2.0"
AGILE_ROBOT = {"speed": lambda times_s: 1.5 + 0.7 * np.sin(times_s / 2), "sigma_m": 0.02, "curvature": 0.3}


def parse_medians(output):
    rows = (re.fullmatch(r"(.*?)\s+median ([\d.]+).*", line) for line in output.splitlines())
    return {row[1]: float(row[2]) for row in rows if row}


def parse_coverage(output):
    return int(re.search(r"inside the bound\s+(\d+)%", output)[1]) / 100


def read_summary(directory):
    return json.loads((directory / "bridge.json").read_text())


def read_rows(directory):
    return list(csv.DictReader((directory / "fused.csv").read_text().splitlines()))


def compute_median_error(directory, scenario):
    errors = [
        KARLSRUHE.to_plane(float(row["latitude"]), float(row["longitude"]))
        - scenario.ground_truth[round((float(row["stamp"]) - START_S) * RATE_HZ), :2]
        for row in read_rows(directory)
    ]
    return np.median(np.linalg.norm(errors, axis=1))


def write_scenario_bag(path, scenario, stamp_offset_s=0.0, antenna=None):
    with create_bag(path, StoragePlugin.MCAP) as bag:
        builder = bag.builder
        if antenna:
            link = builder.build_planar_transform(builder.build_header(0, "base_link"), "gps", np.array([*antenna, 0]))
            bag.write_message("/tf_static", START_S * NS_PER_S, builder.build_tf_message([link]))
        for sample in scenario.samples:
            header = builder.build_header(sample.stamp_ns, "odom")
            message = builder.build_odometry(header, "base_link", sample.pose, np.eye(3), np.zeros(3), np.eye(3))
            bag.write_message("/odom", sample.stamp_ns, message)
        for fix in scenario.fixes:
            header = builder.build_header(fix.stamp_ns + round(stamp_offset_s * NS_PER_S), "gps")
            covariance = fix.sigma_m**2 * np.eye(3)
            message = builder.build_nav_sat_fix(header, fix.latitude, fix.longitude, 0.0, covariance, fix.status)
            bag.write_message("/fix", fix.stamp_ns, message)
    return path


def test_summary_keeps_released_keys_and_counts_every_fix(run_cli, tmp_path):
    scenario = create_scenario(20).map_fixes(5, 6, lambda fix: replace(fix, status=-1))
    bag_path = write_scenario_bag(tmp_path / "bag", scenario)
    output_directory = shutil.copytree(RELEASE_DIRECTORY / "gnss", tmp_path / "output")
    output = run_cli("bridge", bag_path, "--gnss", "/fix", "--outage", "10:4", "--out", output_directory, "--overwrite")
    summary = read_summary(output_directory)
    released = read_summary(RELEASE_DIRECTORY / "gnss")
    assert set(summary) == {*released, "fixes_read", "lines_dropped", "rejections", "partial", "time_offset_s"}
    assert set(summary["datum"]) == set(released["datum"])
    assert set(summary["outages"][0]) == set(released["outages"][0])
    new_settings = {"fix_time_offset", "initial_heading", "initial_heading_sigma", "heading_topic"}
    assert set(summary["settings"]) == {*released["settings"], *new_settings}
    assert GnssSettings().with_overrides(released["settings"]).lateral_tolerance == 1.0
    assert list(read_rows(output_directory)[0]) == list(read_rows(RELEASE_DIRECTORY / "gnss")[0])
    other_reasons = "sigma_above_limit inflated_covariance frozen_position stamp_ahead stamp_behind outlier"
    assert summary["rejections"] == {"no_fix": 5} | dict.fromkeys(other_reasons.split(), 0)
    assert "100 read, 75 used, 5 rejected, 20 held out" in output


def test_antenna_offset_is_read_from_tf_unless_given(run_cli, tmp_path):
    scenario = create_scenario(20, antenna=(-0.8, 0.3), **AGILE_ROBOT)
    command = "bridge", write_scenario_bag(tmp_path / "bag", scenario, antenna=(-0.8, 0.3)), "--gnss", "/fix"
    assert "-0.80 m forward, 0.30 m left" in run_cli(*command, "--out", tmp_path / "tf")
    assert compute_median_error(tmp_path / "tf", scenario) < 0.06
    run_cli(*command, "--antenna", 0, 0, "--out", tmp_path / "flag")
    assert compute_median_error(tmp_path / "flag", scenario) > 0.5


@pytest.mark.parametrize("offset_s", [18, -37, 0.5])
def test_observable_clock_offset_is_corrected(run_cli, tmp_path, offset_s):
    scenario = create_scenario(50, **AGILE_ROBOT)
    run_cli("bridge", write_scenario_bag(tmp_path / "bag", scenario, offset_s), "--gnss", "/fix", "--out", tmp_path)
    assert read_summary(tmp_path)["time_offset_s"] == pytest.approx(-offset_s, abs=0.03)
    assert compute_median_error(tmp_path, scenario) < 0.06


def test_unobservable_clock_offset_is_rejected_by_receive_time(run_cli, run_cli_expecting_error, tmp_path):
    scenario = create_scenario(40, speed=create_constant_speed(5.0), curvature=0)
    command = "bridge", write_scenario_bag(tmp_path / "bag", scenario, 18), "--gnss", "/fix", "--out", tmp_path
    assert "--time-offset -18.0" in run_cli_expecting_error(*command)
    run_cli(*command, "--time-offset", -18)
    assert compute_median_error(tmp_path, scenario) < 0.5


def test_lost_steps_give_no_odometry_sample():
    run = read_results(RELEASE_DIRECTORY / "results")
    states = run.steps.states.copy()
    states[1:3] = "lost"
    samples = extract_odometry_samples(replace(run, steps=replace(run.steps, states=states)))
    assert [sample.stamp_ns for sample in samples] == np.delete(run.steps.stamps_ns, [1, 2]).tolist()
    assert samples[1].pose == pytest.approx(run.trajectory.planar_poses[4])


def test_outage_sweep_meets_targets_on_kitti_03(run_cli, data, tmp_path):
    run_cli("run", data / "kitti/sequences/03", "--height", 1.65, "--out", tmp_path)
    run = read_results(tmp_path)
    stamps_s = run.ground_truth.stamps_s
    true_poses = run.ground_truth.planar_poses
    rows = []
    for seed in range(5):
        fixes = simulate_fixes(np.random.default_rng(seed), KARLSRUHE, stamps_s, true_poses[:, :2])
        fusion = GnssFusion(GnssSettings(datum_latitude=KARLSRUHE.latitude, datum_longitude=KARLSRUHE.longitude))
        for outage, estimates in sweep_outages(fusion, merge_events(extract_odometry_samples(run), fixes), 10, 2):
            last = next(estimate for estimate in estimates if estimate.stamp_ns >= outage.end_ns - 1)
            true_pose = true_poses[np.abs(stamps_s - last.stamp_ns / NS_PER_S).argmin()]
            _, lateral_error_m, _ = se2.compute_relative_pose(true_pose, last.pose)
            rows.append((outage.start_ns / NS_PER_S, abs(lateral_error_m), last.lateral_bound_m))
    starts_s, errors_m, bounds_m = np.array(rows).T
    converged_errors_m = errors_m[starts_s >= 5]
    coverage = np.mean(errors_m < bounds_m)
    print(f"after 5 s: median {np.median(converged_errors_m):.2f} m, maximum {converged_errors_m.max():.2f} m")
    print(f"all: median {np.median(errors_m):.2f} m, maximum {errors_m.max():.2f} m, in the bound {coverage:.2f}")
    assert np.median(errors_m) <= 0.5
    assert converged_errors_m.max() <= 1.83
    assert coverage >= 0.9


def test_bridge_beats_constant_velocity_on_karlsruhe(run_cli, run_cli_expecting_error, data, tmp_path):
    directory = data / "karlsruhe-0019"
    run_cli("run", directory, "--height", 1.6, "--pitch", 5, "--out", tmp_path)
    command = "bridge", tmp_path, "--gnss", directory / "gnss.csv", "--out", tmp_path
    assert "outside the recording's 39 s" in run_cli_expecting_error(*command, "--outage", "100:10")
    output = run_cli(*command, "--outage", "20:10", "--sweep", 10)
    print(output)
    medians = parse_medians(output)
    assert medians["Error"] < 3 < 20 < medians["Error at constant velocity"]
    rows = read_rows(tmp_path)
    assert (rows[250]["mode"], rows[-1]["mode"]) == ("dead_reckoning", "gnss")
    assert read_summary(tmp_path)["outages"][0]["error_m"] < 3
    assert "--overwrite" in run_cli_expecting_error(*command)


def test_bound_holds_on_husky_fixes(run_cli, run_cli_expecting_error, data, tmp_path):
    command = "bridge", data / "bags/husky_gnss.bag", "--out", tmp_path
    assert "--gnss a file or one of /fix" in run_cli_expecting_error(*command, "--gnss", "/gps")
    assert "do not overlap in time" in run_cli_expecting_error(*command, "--gnss", data / "karlsruhe-0019/gnss.csv")
    output = run_cli(*command, "--gnss", "/fix", "--sweep", 10)
    print(output)
    medians = parse_medians(output)
    assert medians["Error"] < 0.75 * medians["Error at constant velocity"]
    assert parse_coverage(output) >= 0.9


def test_demo_reports_simulated_outage(run_cli, tmp_path):
    assert "report.html" in run_cli("demo", "--out", tmp_path)
    assert "Outage of 10 s at 11 s" in (tmp_path / "report.html").read_text()
    assert read_summary(tmp_path)["outages"][0]["lateral_m"] < 1.83
    assert read_results(tmp_path).summary["metrics"]["rte_percent"] < 1
