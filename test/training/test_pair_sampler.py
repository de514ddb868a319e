import numpy as np
import pytest

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.full_size.variants import VARIANTS
from bev_odom2_ros.training.config import LabelSource
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.training.recorded_pairs import LabelledSequence, RecordedPairDataset

CAMERA = VARIANTS["paper"].camera


def create_sequence(frame_count, step_length=0.1, segment_ids=None):
    """Return planar poses and a sequence at 10 Hz, straight but for a quarter turn every 30 s."""
    indices = np.arange(frame_count)
    directions = np.random.default_rng(0).choice([-1, 1], frame_count // 300 + 1)[indices // 300]
    yaw = np.cumsum(np.where(indices % 300 < 30, directions * np.pi / 60, 0))
    planar = np.column_stack([np.cumsum(np.cos(yaw)) * step_length, np.cumsum(np.sin(yaw)) * step_length, yaw])
    poses = rotations.build_transform(rotations.from_angles(0.0, 0.0, yaw), planar * [1, 1, 0])
    segment_ids = np.zeros(frame_count, int) if segment_ids is None else segment_ids
    sequence = LabelledSequence(
        None, None, None, indices, indices / 10, poses, segment_ids, False, LabelSource.GROUND_TRUTH
    )
    return planar, sequence


def sample_indices(sequence, camera=CAMERA, **flags):
    config = NetworkConfig("paper" if camera else "lite", FeatureFlags(**flags), camera)
    sampler = RecordedPairDataset([sequence], PairRule.from_network_config(config)).sampler
    rng = np.random.default_rng(1)
    return np.array([sampler.sample_indices(rng) for _ in range(1500)]).T


def test_sampler_follows_paper_rule_on_a_million_frames():
    planar, sequence = create_sequence(1_000_000)
    first, second = sample_indices(sequence)
    dx, dy, dyaw = se2.compute_relative_pose(planar[first], planar[second]).T
    yaw_deg = np.degrees(np.abs(dyaw))
    assert 3.9 < np.hypot(dx, dy).max() * CAMERA.height_m <= 4 + 1e-6
    assert (second > first).all()
    assert (second - first).max() <= 600
    assert yaw_deg.max() <= 45 + 1e-6
    assert np.mean(yaw_deg >= 15 - 1e-6) == pytest.approx(0.7, abs=0.04)
    assert first.max() > 990_000


def test_sampler_limits_interval_to_one_minute_when_stationary():
    _, sequence = create_sequence(3000, step_length=0)
    first, second = sample_indices(sequence, rotation_sampling=False)
    assert 550 < (second - first).max() <= 600


def test_sampler_respects_feature_flags():
    planar, sequence = create_sequence(3000)
    first, second = sample_indices(sequence, rotation_sampling=False)
    assert np.mean(np.abs(planar[first, 2] - planar[second, 2]) > np.radians(15)) < 0.2
    assert set(np.diff(sample_indices(sequence, mixed_rates=False), axis=0)[0]) == {1}
    assert set(np.diff(sample_indices(sequence, camera=None), axis=0)[0]) == {1, 2, 3, 4, 5}


def test_sampler_keeps_pairs_within_one_segment():
    segment_ids = np.arange(3000) // 7
    _, sequence = create_sequence(3000, segment_ids=segment_ids)
    first, second = sample_indices(sequence)
    assert (segment_ids[first] == segment_ids[second]).all()


def test_sampler_raises_when_every_baseline_is_too_long():
    _, sequence = create_sequence(100, step_length=100)
    with pytest.raises(RecordingError, match="units"):
        sample_indices(sequence)
