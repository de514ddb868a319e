"""Soak test of both nodes: a long sequence, with every fault that they must survive."""

import math
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bev_odom2_ros.benchmarks import fault_injection, node_harness
from bev_odom2_ros.benchmarks.soak_harness import SoakHarness, SoakInterval
from bev_odom2_ros.core.errors import OdometryError

FRAMES_PER_FAULT_ROUND = 10_000
MIN_INTERVAL_COUNT = 3  # a warm-up, the baseline and the last
MIN_INTERVAL_FRAME_COUNT = 100
MAX_MEMORY_GROWTH_MB = 10.0
MAX_CPU_TIME_RATIO = 1.5


def check_stability(intervals: list[SoakInterval]) -> str:
    """Compare the last interval with the second, by which the path buffer is full. Raise on a leak or a slowdown."""
    if len(intervals) < MIN_INTERVAL_COUNT:
        raise OdometryError(f"the stability check needs {MIN_INTERVAL_COUNT} intervals, but has {len(intervals)}")
    _, baseline, *_, last = intervals
    growth_mb = np.subtract(last.memory_mb, baseline.memory_mb).max()
    cpu_time_ratio = last.cpu_time_ms / baseline.cpu_time_ms
    summary = f"memory grew by {growth_mb:.1f} MB, and the CPU time per frame changed by {cpu_time_ratio - 1:+.0%}"
    if growth_mb > MAX_MEMORY_GROWTH_MB or cpu_time_ratio > MAX_CPU_TIME_RATIO:
        raise OdometryError(f"the nodes are not stable: {summary}")
    return summary


def _format_interval(interval: SoakInterval) -> str:
    memory = " and ".join(f"{megabytes:.1f}" for megabytes in interval.memory_mb)
    return (
        f"{interval.frame_count} frames: median latency {interval.median_latency_ms:.1f} ms, "
        f"99 % within {interval.p99_latency_ms:.1f} ms; {interval.cpu_time_ms:.1f} ms of CPU per frame; {memory} MB"
    )


def _inject_faults(harness: SoakHarness) -> Iterator[str]:
    for name, inject_fault in fault_injection.FAULTS.items():
        harness.diagnostics.clear()
        try:
            result = inject_fault(harness)
            harness.wait_for_recovery()
        except OdometryError as error:
            raise OdometryError(f"{name}: {error}") from error
        yield f"{name}: {result}"


def _check_shutdown(harness: SoakHarness) -> None:
    log_length = len(harness.log)
    exit_codes = harness.stop_processes()
    shutdown_log = harness.log[log_length:]
    if exit_codes != [0, 0] or "Traceback" in shutdown_log:
        raise OdometryError(f"SIGINT ended the nodes with the exit codes {exit_codes}: {shutdown_log}")


def run_soak(frame_count: int) -> Iterator[str]:
    """Yield the report line by line, and raise at the first failure."""
    node_harness.isolate_ros_domain()
    round_count = math.ceil(frame_count / FRAMES_PER_FAULT_ROUND)
    interval_count = max(round_count, MIN_INTERVAL_COUNT)
    has_tf = find_spec("tf2_ros") is not None
    with tempfile.TemporaryDirectory() as directory, node_harness.open_harness(SoakHarness, Path(directory)) as harness:
        harness.start_nodes(has_tf)
        yield f"late calibration: {fault_injection.delay_calibration(harness)}"
        yield f"late mount: {fault_injection.delay_mount(harness) if has_tf else 'skipped: tf2_ros is not installed'}"
        harness.wait_for_recovery()
        intervals = []
        for index in range(interval_count):
            if index < round_count:
                yield from (line for line in _inject_faults(harness) if index == 0)
            remaining_count = frame_count * (index + 1) // interval_count - harness.frame_count
            intervals.append(harness.measure_interval(max(remaining_count, MIN_INTERVAL_FRAME_COUNT)))
            yield _format_interval(intervals[-1])
        _check_shutdown(harness)
        yield f"Passed: {check_stability(intervals)}"
