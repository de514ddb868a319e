"""A seeded campaign of short simulated clips with random faults, which tests the published covariances."""

import contextlib
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from bev_odom2_ros.benchmarks.campaign_scenes import FAULT_FREE_SCENE, SCENE_FAULTS, VARIANT_COUNT, render_scene
from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, Frame, GyroSample, Step, WheelSample
from bev_odom2_ros.evaluation.consistency import VIOLATION_SIGMAS, compute_motion_errors
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.faults import CLIP_FAULTS, SENSOR_FAULTS, Clip, simulate_faulty_sensors
from bev_odom2_ros.simulation.sequence import FIRST_STAMP_NS, SimulatedSequence
from bev_odom2_ros.utils.arrays import Array

CLIP_FRAME_COUNT = 32
FAULT_NAMES = (*SCENE_FAULTS, *CLIP_FAULTS)
FAULT_COUNT_CYCLE = (0, 1, 2, 1, 2, 1, 2, 1)  # by clip index
SENSOR_CLIP_STRIDE = 3  # every third clip is also run with wheels and a gyro
MIN_DISTANCE_HEIGHTS = 1.0  # of a clip with a relative error
_NO_FAULT = "no fault"
_TOTAL = "all clips"


class SensorResult(NamedTuple):
    fault: str
    relative_error: float
    step_sigmas: Array


@dataclass(frozen=True)
class ClipResult:
    index: int
    faults: tuple[str, ...]
    frame_count: int  # without the first frame
    step_sigmas: Array  # of each published step: its largest error on any axis, in sigmas
    relative_error: float  # final position error over the path length; NaN for a short path
    sensor_result: SensorResult | None = None


class TimedStep(NamedTuple):
    step: Step
    time_s: float  # true


def create_clip(index: int, seed: int = 0) -> tuple[SimulatedSequence, Clip, tuple[str, ...]]:
    """Return a clip with its source and its faults' names. It does not depend on the campaign's length."""
    rng = np.random.default_rng([seed, index])
    names = rng.permutation(FAULT_NAMES).tolist()
    second_name = next(name for name in names[1:] if name in CLIP_FAULTS)  # a clip has one scene
    faults = (names[0], second_name)[: FAULT_COUNT_CYCLE[index % len(FAULT_COUNT_CYCLE)]]
    scene_name = names[0] if faults and names[0] in SCENE_FAULTS else FAULT_FREE_SCENE
    sequence, frames = render_scene(scene_name, int(rng.integers(VARIANT_COUNT)))
    start = int(rng.integers(len(frames) - CLIP_FRAME_COUNT + 1))
    if scene_name != FAULT_FREE_SCENE:
        start //= 2  # the scene's fault sets in after the start
    clip = Clip(sequence.camera, sequence.mount, frames[start : start + CLIP_FRAME_COUNT])
    for name, inject_fault in CLIP_FAULTS.items():
        if name in faults:
            clip = inject_fault(clip, rng, rng.random())
    return sequence, clip, faults


def measure_clip(index: int, seed: int = 0, model: str = "lite") -> ClipResult:
    cv2.setNumThreads(1)
    sequence, clip, faults = create_clip(index, seed)
    steps = run_clip(clip, model)
    sensor_result = None
    if index % SENSOR_CLIP_STRIDE == 0:
        rng = np.random.default_rng([seed, index, 1])
        sensor_fault = SENSOR_FAULTS[int(rng.integers(len(SENSOR_FAULTS)))]
        fault_start_s = rng.uniform(clip.frames[0].time_s, clip.frames[-1].time_s - 0.5)
        sensor_steps = run_clip(clip, model, *simulate_faulty_sensors(sequence, sensor_fault, fault_start_s, rng))
        sensor_result = SensorResult(
            sensor_fault, _compute_relative_error(sequence, sensor_steps), compute_step_sigmas(sequence, sensor_steps)
        )
    step_sigmas = compute_step_sigmas(sequence, steps)
    relative_error = _compute_relative_error(sequence, steps)
    return ClipResult(index, faults, len(clip.frames) - 1, step_sigmas, relative_error, sensor_result)


def run_clip(
    clip: Clip, model: str = "lite", wheel_samples: Sequence[WheelSample] = (), gyro_samples: Sequence[GyroSample] = ()
) -> list[TimedStep]:
    """Samples arrive as they do live: a frame sees only those that are stamped before it was captured."""
    odometer = Odometer(clip.camera, clip.mount, Settings(model=model), model=_load_model(model))
    wheel_queue, gyro_queue = deque(wheel_samples), deque(gyro_samples)
    steps = []
    for frame in clip.frames:
        now_ns = FIRST_STAMP_NS + round(frame.time_s * NS_PER_S)
        while wheel_queue and wheel_queue[0].stamp_ns <= now_ns:
            odometer.add_wheel_sample(wheel_queue.popleft())
        while gyro_queue and gyro_queue[0].stamp_ns <= now_ns:
            odometer.add_gyro_sample(gyro_queue.popleft())
        with contextlib.suppress(FrameError):
            steps.append(TimedStep(odometer.step(Frame(frame.stamp_ns, frame.image)), frame.time_s))
    return steps


def compute_step_sigmas(sequence: SimulatedSequence, steps: Sequence[TimedStep]) -> Array:
    """Return each published step's largest error on any axis, in its own sigmas."""
    poses = sequence.interpolate_pose(np.array([time_s for _, time_s in steps]))
    sigmas = [
        np.max(np.abs(compute_motion_errors(step.motion, start, end)) / np.sqrt(step.covariance.diagonal()))
        for (step, _), start, end in zip(steps[1:], poses, poses[1:], strict=False)
        if step.state.is_measured
    ]
    return np.array(sigmas)


def format_campaign_tables(results: Sequence[ClipResult]) -> str:
    """Return Markdown: the integrity by fault, and the effect of wheels and gyro by their own fault."""
    groups = {_NO_FAULT: [result for result in results if not result.faults]}
    groups |= {name: [result for result in results if name in result.faults] for name in FAULT_NAMES}
    groups[_TOTAL] = list(results)
    lines = [
        "| Fault | Clips | Published steps, % | Violations | Violations, % | Worst, sigmas (clip) |",
        "|---" * 6 + "|",
    ]
    lines += [_format_integrity_row(name, group) for name, group in groups.items() if group]
    pairs = [(result, result.sensor_result) for result in results if result.sensor_result]
    lines += [
        "",
        "| Wheel and gyro fault | Clips | Error without them, % | Error with them, % | Violations, % |",
        "|---" * 5 + "|",
    ]
    for name in (*SENSOR_FAULTS, _TOTAL):
        if group := [pair for pair in pairs if name in (pair[1].fault, _TOTAL)]:
            lines.append(_format_sensor_row(name, group))
    return "\n".join(lines) + "\n"


def _format_integrity_row(name: str, results: Sequence[ClipResult]) -> str:
    sigmas = np.concatenate([result.step_sigmas for result in results])
    published_percent = 100 * len(sigmas) / sum(result.frame_count for result in results)
    worst = max(results, key=lambda result: result.step_sigmas.max(initial=0))
    return (
        f"| {name} | {len(results)} | {published_percent:.1f} | {np.count_nonzero(sigmas > VIOLATION_SIGMAS)} "
        f"| {_compute_violation_percent(sigmas):.2f} | {sigmas.max(initial=0):.1f} ({worst.index}) |"
    )


def _format_sensor_row(name: str, pairs: Sequence[tuple[ClipResult, SensorResult]]) -> str:
    errors = np.array([(camera.relative_error, fused.relative_error) for camera, fused in pairs])
    errors = errors[np.isfinite(errors).all(axis=1)]
    without_percent, with_percent = 100 * errors.mean(axis=0) if len(errors) else (math.nan, math.nan)
    violation_percent = _compute_violation_percent(np.concatenate([fused.step_sigmas for _, fused in pairs]))
    return f"| {name} | {len(pairs)} | {without_percent:.1f} | {with_percent:.1f} | {violation_percent:.2f} |"


def _compute_violation_percent(step_sigmas: Array) -> float:
    return 100 * int(np.count_nonzero(step_sigmas > VIOLATION_SIGMAS)) / max(len(step_sigmas), 1)


def _compute_relative_error(sequence: SimulatedSequence, steps: Sequence[TimedStep]) -> float:
    poses = sequence.interpolate_pose(np.linspace(steps[0].time_s, steps[-1].time_s, CLIP_FRAME_COUNT))
    path_length_m = float(np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).sum())
    if path_length_m < MIN_DISTANCE_HEIGHTS * sequence.mount.height_m:
        return math.nan
    error_x, error_y, _ = compute_motion_errors(steps[-1].step.pose, poses[0], poses[-1])
    return math.hypot(error_x, error_y) / path_length_m


@cache
def _load_model(name: str) -> Model:
    return Model(Settings(model=name))
