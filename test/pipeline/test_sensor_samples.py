import numpy as np
import pytest

from bev_odom2_ros.core.types import NS_PER_S, GyroSample, WheelSample
from bev_odom2_ros.pipeline.sensor_samples import SensorFeeder, build_wheel_trajectory

TICK_NS = NS_PER_S // 10


class SampleRecorder:
    def __init__(self):
        self.ticks = []

    def add_gyro_sample(self, sample):
        self.ticks.append(sample.stamp_ns // TICK_NS)


@pytest.mark.parametrize(
    ("frame_ticks", "expected_ticks"),
    [
        pytest.param([500, 501, 503], [*range(497, 508)], id="continuous"),
        pytest.param([500, 502, 501, 503], [*range(497, 508)], id="late_frame"),
        pytest.param([500, 900, 502, 0, 503], [*range(497, 508)], id="outlier_stamps"),
        pytest.param([500, 600, 601], [*range(497, 606)], id="gap"),
        pytest.param([500, 100, 101], [*range(497, 505), *range(98, 106)], id="clock_jumps_back"),
    ],
)
def test_feeder_adds_samples_once_and_ahead_of_frames(frame_ticks, expected_ticks):
    feeder = SensorFeeder([], [GyroSample(tick * TICK_NS, 0.0) for tick in reversed(range(1000))])
    recorder = SampleRecorder()
    for tick in frame_ticks:
        feeder.feed_samples(recorder, tick * TICK_NS)
    assert recorder.ticks == expected_ticks


@pytest.mark.parametrize("pose", [None, np.zeros(3)])
def test_wheel_trajectory_integrates_twist_without_changing_pose(pose):
    samples = [WheelSample(tick * TICK_NS, pose, np.array([np.pi / 2, 0, np.pi / 2])) for tick in range(11)]
    assert build_wheel_trajectory(samples).planar_poses[-1] == pytest.approx([1, 1, np.pi / 2])


def test_wheel_trajectory_omits_non_finite_poses():
    samples = [WheelSample(tick * TICK_NS, np.array([x, 0, 0])) for tick, x in enumerate([1, np.nan, 3])]
    assert build_wheel_trajectory(samples).positions.tolist() == [[1, 0, 0], [3, 0, 0]]
    assert build_wheel_trajectory(samples[:2]) is None
