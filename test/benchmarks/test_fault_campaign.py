from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.benchmarks import fault_campaign
from bev_odom2_ros.benchmarks.fault_campaign import ClipResult, TimedStep, compute_step_sigmas, format_campaign_tables
from bev_odom2_ros.core.types import State
from bev_odom2_ros.simulation.faults import CLIP_FAULTS, Clip, ClipFrame

from helpers import create_steps


@pytest.mark.parametrize("name", CLIP_FAULTS)
def test_fault_changes_clip_reproducibly(street, name):
    sequence, samples = street
    frames = [ClipFrame(frame.stamp_ns, index / 10, frame.image) for index, (frame, _) in enumerate(samples[:12])]
    clip = Clip(sequence.camera, sequence.mount, frames)
    first, second = (CLIP_FAULTS[name](clip, np.random.default_rng(0), 0.5) for _ in range(2))

    def serialize_clip(value):
        return value.mount, [(frame.stamp_ns, frame.image.tobytes()) for frame in value.frames]

    assert serialize_clip(first) == serialize_clip(second) != serialize_clip(clip)


def test_step_sigmas_count_only_published_steps(street):
    sequence, _ = street
    steps = create_steps(sequence.ground_truth[:4], {1: State.LOST}, step_sigma=0.01)
    steps[1:3] = [replace(step, motion=step.motion + np.array([0, 0.07, 0])) for step in steps[1:3]]
    timed_steps = [TimedStep(step, index / 10) for index, step in enumerate(steps)]
    assert compute_step_sigmas(sequence, timed_steps) == pytest.approx([7, 0], abs=1e-6)


def test_tables_count_violations_by_fault():
    results = [ClipResult(0, (), 4, np.ones(4), 0.01), ClipResult(1, ("gap", "tiles"), 4, np.array([1.0, 7.0]), 0.01)]
    tables = format_campaign_tables(results)
    assert "| tiles | 1 | 50.0 | 1 | 50.00 | 7.0 (1) |" in tables
    assert "| all clips | 2 | 75.0 | 1 | 16.67 | 7.0 (1) |" in tables


def test_fault_free_clip_is_published_without_violations():
    result = fault_campaign.measure_clip(0)
    assert result.faults == ()
    assert len(result.step_sigmas) == result.frame_count
    assert max(result.step_sigmas.max(), result.sensor_result.step_sigmas.max()) < 6
