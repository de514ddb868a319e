"""A short soak. It runs as a subprocess, because it sets its own ROS domain."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

from bev_odom2_ros.benchmarks.fault_injection import FAULTS
from bev_odom2_ros.benchmarks.soak import check_stability
from bev_odom2_ros.benchmarks.soak_harness import SoakInterval
from bev_odom2_ros.core.errors import OdometryError

BASELINE = SoakInterval(frame_count=1, median_latency_ms=10, p99_latency_ms=15, cpu_time_ms=12, memory_mb=(250, 80))


def test_soak_passes_every_fault_and_stability_check():
    command = [sys.executable, "-m", "bev_odom2_ros", "soak", "--frames", "400"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    assert FAULTS.keys() <= {line.partition(":")[0] for line in lines}
    assert re.fullmatch(r"Passed: memory grew by \S+ MB, and the CPU time per frame changed by \S+%", lines[-1])


def test_check_stability_accepts_constant_intervals():
    assert "grew by 0.0 MB" in check_stability([BASELINE] * 3)


@pytest.mark.parametrize("change", [{"cpu_time_ms": 20}, {"memory_mb": (250, 95)}])
def test_check_stability_rejects_slowdown_and_leak(change):
    with pytest.raises(OdometryError, match="not stable"):
        check_stability([BASELINE, BASELINE, replace(BASELINE, **change)])


def test_check_stability_rejects_too_few_intervals():
    with pytest.raises(OdometryError, match="needs 3 intervals"):
        check_stability([BASELINE] * 2)
