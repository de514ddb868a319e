"""Measures the time per update of the GNSS fusion, without ROS."""

import time
from collections.abc import Iterator

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.pipeline.gnss_replay import merge_events
from bev_odom2_ros.simulation.receiver import simulate_fixes

SAMPLE_COUNT = 6000


def benchmark_fusion_updates() -> Iterator[tuple[str, str]]:
    stamps_s = 1 + np.arange(SAMPLE_COUNT) / 10
    yaw = np.sin(np.arange(SAMPLE_COUNT) / 100)
    poses = np.column_stack([np.cumsum(np.cos(yaw)), np.cumsum(np.sin(yaw)), yaw])
    samples = [
        OdometrySample(round(stamp_s * NS_PER_S), pose, np.full(3, 1e-3))
        for stamp_s, pose in zip(stamps_s, poses, strict=True)
    ]
    fixes = simulate_fixes(np.random.default_rng(0), Datum(49.0, 8.4), stamps_s, poses[:, :2])
    fusion = GnssFusion()
    durations_ms = []
    for event in merge_events(samples, fixes):
        start_s = time.perf_counter()
        if isinstance(event, Fix):
            fusion.add_fix(event)
        else:
            fusion.add_odometry(event)
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    median_ms, high_ms = np.percentile(durations_ms, [50, 99])
    yield "a fix or an odometry sample", f"median {median_ms:.2f} ms; 99 % within {high_ms:.2f} ms"
