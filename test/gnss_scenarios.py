"""Simulated odometry and fixes along a known path, for the GNSS fusion's tests."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.gnss.types import Mode
from bev_odom2_ros.pipeline.gnss_replay import replay_events
from bev_odom2_ros.simulation.receiver import simulate_fixes

START_S, RATE_HZ = 1000, 10
KARLSRUHE = Datum(49.0, 8.4)


def integrate_steps(steps, start_pose):
    dx, dy, delta_yaw = steps.T
    yaw = start_pose[2] + np.append(0, np.cumsum(delta_yaw))
    position = complex(*start_pose[:2]) + np.append(0, np.cumsum((dx + 1j * dy) * np.exp(1j * yaw[:-1])))
    return np.column_stack([position.real, position.imag, yaw])


def sample_gauss_markov(rng, count, sigma, correlation_steps):
    decay = np.exp(-1 / correlation_steps)
    values = accumulate(rng.normal(size=count), lambda value, noise: decay * value + (1 - decay**2) ** 0.5 * noise)
    return sigma * np.array(list(values))


def get_time_s(event):
    return event.stamp_ns / NS_PER_S - START_S


def create_constant_speed(speed):
    return lambda times_s: np.full_like(times_s, speed)


@dataclass(frozen=True)
class FusionRun:
    """`estimates` and `errors` (longitudinal, lateral, yaw) are keyed by time in seconds."""

    fusion: GnssFusion
    estimates: dict
    errors: dict

    def get_modes(self):
        """Return the sequence of modes after `waiting`."""
        modes = (estimate.mode for estimate in self.estimates.values() if estimate.mode is not Mode.WAITING)
        return [mode for mode, _ in groupby(modes)]

    def select_times(self, start_s, end_s=math.inf):
        return [time_s for time_s in self.errors if start_s <= time_s < end_s]

    def compute_max_error(self, start_s, end_s=math.inf):
        return max(math.hypot(*self.errors[time_s][:2]) for time_s in self.select_times(start_s, end_s))

    def compute_max_sigmas(self, start_s=0, end_s=math.inf):
        """Return the largest position error in units of the reported standard deviation."""
        times_s = self.select_times(start_s, end_s)
        return max(math.hypot(*self.errors[time_s][:2]) / self.estimates[time_s].sigma_m for time_s in times_s)

    def compute_max_yaw_sigmas(self, start_s=0):
        times_s = self.select_times(start_s)
        return max(abs(self.errors[time_s][2]) / self.estimates[time_s].covariance[2, 2] ** 0.5 for time_s in times_s)

    def compute_coverage(self, start_s, end_s=math.inf):
        """Return the fraction of lateral errors inside the 95 % bound."""
        times_s = self.select_times(start_s, end_s)
        return np.mean([abs(self.errors[time_s][1]) <= self.estimates[time_s].lateral_bound_m for time_s in times_s])


@dataclass(frozen=True)
class GnssScenario:
    ground_truth: np.ndarray
    samples: list
    fixes: list
    datum: Datum

    def map_fixes(self, start_s, end_s, function):
        """Replace each fix in the interval by `function(fix)`, and drop it if that is None."""
        fixes = (function(fix) if start_s <= get_time_s(fix) < end_s else fix for fix in self.fixes)
        return replace(self, fixes=list(filter(None, fixes)))

    def drop_fixes(self, start_s, end_s=math.inf):
        return self.map_fixes(start_s, end_s, lambda fix: None)

    def offset_fixes(self, start_s, end_s, offset_m=0j, velocity=0j):
        """Add `offset_m + velocity * (t - start_s)` to the fixes, as east + i north."""

        def offset_fix(fix):
            position = complex(*self.datum.to_plane(fix.latitude, fix.longitude))
            position += offset_m + velocity * (get_time_s(fix) - start_s)
            latitude, longitude = self.datum.from_plane(position.real, position.imag)
            return replace(fix, latitude=latitude, longitude=longitude)

        return self.map_fixes(start_s, end_s, offset_fix)

    def drop_odometry(self, start_s, end_s=math.inf):
        return replace(self, samples=[sample for sample in self.samples if not start_s <= get_time_s(sample) < end_s])

    def map_odometry(self, start_s, end_s, function):
        """Replace the odometry's steps (n, 3) in the interval by `function(steps)`."""
        poses = np.array([sample.pose for sample in self.samples])
        steps = se2.compute_relative_pose(poses[:-1], poses[1:])
        interval = slice(start_s * RATE_HZ, end_s * RATE_HZ)
        steps[interval] = function(steps[interval])
        poses = integrate_steps(steps, poses[0])
        return replace(self, samples=[replace(sample, pose=poses[index]) for index, sample in enumerate(self.samples)])

    def run_fusion(self, latency_s=0.0, stamp_offset_s=0.0, **settings):
        """`latency_s` delays the fixes' arrival, and `stamp_offset_s` is added to their stamps only."""
        events = sorted(
            [*self.fixes, *self.samples],
            key=lambda event: get_time_s(event) + (latency_s if isinstance(event, Fix) else 0),
        )
        offset_ns = round(stamp_offset_s * NS_PER_S)
        events = [
            replace(event, stamp_ns=event.stamp_ns + offset_ns) if isinstance(event, Fix) else event for event in events
        ]
        run = FusionRun(GnssFusion(GnssSettings(**settings)), {}, {})
        for estimate in replay_events(run.fusion, events):
            run.estimates[round(get_time_s(estimate), 1)] = estimate
        if run.estimates:
            origin = self.datum.to_plane(run.fusion.datum.latitude, run.fusion.datum.longitude)
            poses = np.array([estimate.pose for estimate in run.estimates.values()]) + np.append(origin, 0)
            true_poses = self.ground_truth[[round(time_s * RATE_HZ) for time_s in run.estimates]]
            run.errors.update(zip(run.estimates, se2.compute_relative_pose(true_poses, poses), strict=True))
        return run


def create_scenario(
    duration_s,
    seed=0,
    speed=None,
    datum=KARLSRUHE,
    start=(0, 0),
    antenna=(0, 0),
    scale=1.0,
    yaw_bias=0.0,
    sigma_m=0.5,
    curvature=0.012,
):
    """Return a winding path at the real sequences' speeds, with the errors of this package's odometry on KITTI.

    Those are about 1 % in scale and 0.4 degrees in direction, both correlated over seconds, and a yaw drift of 0.4
    degrees per 100 m over 40 m that falls to 0.17 over 250 m.
    """
    rng = np.random.default_rng(seed)
    count = duration_s * RATE_HZ
    times_s = np.arange(count + 1) / RATE_HZ
    speeds = rng.uniform(4.5, 7.5) * (1 + 0.3 * np.sin(times_s[1:] / 7)) if speed is None else speed(times_s[1:])
    forward = speeds / RATE_HZ
    delta_yaw = forward * curvature * np.sin(times_s[1:] / rng.uniform(3, 9) + rng.uniform(0, 6)) ** 3
    steps = np.column_stack([forward, forward * delta_yaw / 2, delta_yaw])
    ground_truth = integrate_steps(steps, (*start, rng.uniform(-3, 3)))

    lengths = forward * scale * (1 + rng.normal() * 0.01 + sample_gauss_markov(rng, count, 0.01, 30))
    slip = rng.normal() * 0.005 + sample_gauss_markov(rng, count, 0.005, 20) + delta_yaw / 2
    drift_per_m = rng.normal() * 2e-5 + sample_gauss_markov(rng, count, 8e-5, 20) + rng.normal(size=count) * 2e-4
    measured_yaw = delta_yaw * (1 + rng.normal() * 0.003) + np.abs(forward) * drift_per_m + yaw_bias / RATE_HZ
    poses = integrate_steps(np.column_stack([lengths, lengths * slip, measured_yaw]), (0, 0, 0))
    samples = [
        OdometrySample(round((START_S + time_s) * NS_PER_S), pose, np.full(3, 0.01))
        for time_s, pose in zip(times_s, poses, strict=True)
    ]
    antenna_positions = se2.compose_poses(ground_truth, np.array([*antenna, 0]))[:, :2]
    fixes = simulate_fixes(rng, datum, START_S + times_s, antenna_positions, sigma_m=sigma_m)
    return GnssScenario(ground_truth, samples, fixes, datum)
