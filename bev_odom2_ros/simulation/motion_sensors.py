"""Simulated wheel odometry and gyro, with the errors of uncalibrated sensors."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, GyroSample, WheelSample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.utils.arrays import Array


class GroundTruthSource(Protocol):
    stamps_ns: list[int]

    def interpolate_pose(self, times_s: Array) -> Array:
        """Return the base's poses (n, 3), with unwrapped yaw, at `times_s` after the first stamp."""


class SlipEvent(NamedTuple):
    """From `start_s` to `end_s`, the wheels report `gain` times the true motion, plus `extra_speed` m/s forward."""

    start_s: float
    end_s: float
    gain: float = 1.0
    extra_speed: float = 0.0


@dataclass(frozen=True)
class WheelErrors:
    """A scale is the true motion over the reported one."""

    scale: float = 0.96
    yaw_scale: float = 1.08
    yaw_per_m: float = 0.003  # from unequal wheel diameters
    relative_noise: float = 0.02  # per sample
    latency_s: float = 0.04  # the stamps are late by this time
    rate_hz: float = 50.0
    slip_events: tuple[SlipEvent, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class GyroErrors:
    scale: float = 1.01  # the true rate over the reported one, without the bias
    bias: float = 0.01  # rad/s
    noise_density: float = 2e-4  # rad/s per square root of Hz
    latency_s: float = 0.01
    rate_hz: float = 200.0
    seed: int = 0


def simulate_wheels(sequence: GroundTruthSource, errors: WheelErrors) -> list[WheelSample]:
    times_s, stamps_ns = _create_sample_times(sequence, errors.rate_hz, errors.latency_s)
    rng = np.random.default_rng([errors.seed, 0])
    twists = _compute_twists(sequence, times_s, errors.rate_hz) / [errors.scale, errors.scale, errors.yaw_scale]
    for event in errors.slip_events:
        is_slipping = (times_s >= event.start_s) & (times_s < event.end_s)
        twists[is_slipping] = event.gain * twists[is_slipping] + [event.extra_speed, 0, 0]
    twists *= 1 + errors.relative_noise * rng.standard_normal(twists.shape)
    forward, left, yaw_rate = twists.T
    yaw_rate += errors.yaw_per_m * forward

    def integrate_rate(rate: Array) -> Array:
        return np.concatenate([[0], np.cumsum(rate[1:] + rate[:-1]) / (2 * errors.rate_hz)])

    yaw = integrate_rate(yaw_rate)
    position = integrate_rate((forward + 1j * left) * np.exp(1j * yaw))
    poses = np.column_stack([position.real, position.imag, se2.wrap_angle(yaw)])
    return [WheelSample(*values) for values in zip(stamps_ns, poses, twists, strict=True)]


def simulate_gyro(sequence: GroundTruthSource, errors: GyroErrors) -> list[GyroSample]:
    times_s, stamps_ns = _create_sample_times(sequence, errors.rate_hz, errors.latency_s)
    rng = np.random.default_rng([errors.seed, 1])
    _, _, yaw_rates = _compute_twists(sequence, times_s, errors.rate_hz).T
    noise = errors.noise_density * math.sqrt(errors.rate_hz) * rng.standard_normal(len(times_s))
    reported_rates = yaw_rates / errors.scale + errors.bias + noise
    return [GyroSample(*values) for values in zip(stamps_ns, reported_rates.tolist(), strict=True)]


def _create_sample_times(sequence: GroundTruthSource, rate_hz: float, latency_s: float) -> tuple[Array, list[int]]:
    """Return the true times since the first frame, and the stamps."""
    first_ns, last_ns = sequence.stamps_ns[0], sequence.stamps_ns[-1]
    times_s = np.arange(math.floor((last_ns - first_ns) / NS_PER_S * rate_hz) + 1) / rate_hz
    return times_s, [first_ns + round((time_s + latency_s) * NS_PER_S) for time_s in times_s.tolist()]


def _compute_twists(sequence: GroundTruthSource, times_s: Array, rate_hz: float) -> Array:
    """Return body twists (n, 3) by central differences, which are one-sided at both ends."""
    before_s, after_s = (np.clip(times_s + sign / (2 * rate_hz), 0, times_s[-1]) for sign in (-1, 1))
    poses = sequence.interpolate_pose(times_s)
    backward, forward = (se2.compute_relative_pose(poses, sequence.interpolate_pose(t)) for t in (before_s, after_s))
    return np.asarray((forward - backward) / np.maximum(after_s - before_s, 1 / NS_PER_S)[:, None])
