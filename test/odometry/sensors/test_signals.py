import math
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.types import NS_PER_S, GyroSample, WheelSample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import SensorConfig
from bev_odom2_ros.odometry.sensors.signals import GyroSignal, WheelSignal

TWIST = np.array([2.0, 0.1, 0.3])
START_S = 100


def create_samples(rate_hz=50, twist=TWIST):
    times_s = np.arange(4 * rate_hz + 1) / rate_hz
    return [WheelSample(round((START_S + time_s) * NS_PER_S), se2.exp(twist * time_s)) for time_s in times_s.tolist()]


def integrate_samples(samples, signal_type=WheelSignal, end_s=3):
    """Return the displacement from 1 s to `end_s`, or None."""
    signal = signal_type(SensorConfig())
    for sample in samples:
        signal.queue.append(sample)
        signal.integrate_queue(-math.inf)
    features = signal.compute_displacement(START_S + 1, START_S + end_s, np.zeros(1))
    return None if features is None else features[0, :-1]


def reset_poses(samples):
    return [replace(sample, pose=se2.compute_relative_pose(samples[0].pose, sample.pose)) for sample in samples]


CORRUPTIONS = {
    "none": lambda samples: samples,
    "twist_only": lambda samples: [WheelSample(sample.stamp_ns, None, TWIST) for sample in samples],
    "constant_pose": lambda samples: [WheelSample(sample.stamp_ns, np.zeros(3), TWIST) for sample in samples],
    "zero_twist": lambda samples: [replace(sample, twist=np.zeros(3)) for sample in samples],
    "reset": lambda samples: samples[:100] + reset_poses(samples[100:]),
    "nan": lambda samples: [*samples[:100], replace(samples[100], pose=np.full(3, np.nan)), *samples[101:]],
    "outlier": lambda samples: [*samples[:100], replace(samples[100], pose=np.full(3, 1e3)), *samples[101:]],
    "duplicates": lambda samples: [sample for sample in samples for _ in range(2)],
    "future_stamp": lambda samples: [*samples[:100], replace(samples[99], stamp_ns=10**18), *samples[100:]],
    "slow_pose": lambda samples: [
        replace(sample, pose=samples[index // 3 * 3].pose) for index, sample in enumerate(samples)
    ],
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_wheel_displacement_survives_corruption(name):
    assert integrate_samples(CORRUPTIONS[name](create_samples())) == pytest.approx(2 * TWIST, rel=0.025)


@pytest.mark.parametrize(("rate_hz", "speed"), [(1, 1.0), (5, 30.0), (500, 30.0)])
def test_wheel_displacement_at_any_rate(rate_hz, speed):
    twist = np.array([speed, 0, 0.1])
    assert integrate_samples(create_samples(rate_hz, twist)) == pytest.approx(2 * twist, abs=1e-4)


def test_yaw_impulse_is_removed():
    samples = create_samples()
    anchor = se2.compose_poses(samples[100].pose, np.array([0, 0, -0.04]))
    samples[100:] = [
        replace(sample, pose=se2.compose_poses(anchor, sample.pose)) for sample in reset_poses(samples[100:])
    ]
    assert integrate_samples(samples)[2] == pytest.approx(2 * TWIST[2], abs=1e-3)


def test_gap_and_silence_are_not_covered():
    samples = create_samples()
    assert integrate_samples(samples[:80] + samples[120:]) is None
    assert integrate_samples(samples, end_s=5) is None
    assert integrate_samples(samples, end_s=4.2) == pytest.approx(3.2 * TWIST)


def test_gyro_ignores_non_finite_rates():
    rates = [math.nan if index % 10 == 5 else 0.5 for index in range(800)]
    samples = [GyroSample(START_S * NS_PER_S + index * NS_PER_S // 200, rate) for index, rate in enumerate(rates)]
    assert integrate_samples(samples, GyroSignal) == pytest.approx([1.0])
