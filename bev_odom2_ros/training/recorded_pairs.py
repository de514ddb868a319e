"""Pairs from recorded datasets, whose preprocessed frames are cached on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.inference.presets import MAX_INTERVAL_S
from bev_odom2_ros.training import landmark_labels
from bev_odom2_ros.training.config import DatasetFingerprint, LabelSource
from bev_odom2_ros.training.pair import Pair, build_pair
from bev_odom2_ros.training.pair_sampler import PairRule, PairSampler
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.files import replace_atomically

MAX_ODOMETRY_INTERVAL_S = 2.0  # odometry drifts, so it cannot label a revisit
REVERSAL_PROBABILITY = 0.5  # the paper samples target frames on both sides of a frame
# The cache files of a sequence: raw images, raw dense labels, and the fields of `LabelledSequence`.
FRAMES_SUFFIX, CELLS_SUFFIX, INDEX_SUFFIX = CACHE_SUFFIXES = (".frames", ".cells", ".npz")


@dataclass(frozen=True)
class LabelledSequence:
    """The frames of one dataset that have a pose."""

    cache_path: Path  # without a suffix
    image_shape: Array
    mask: Array  # of a panorama; empty for other images
    frame_indices: Array  # (n,) into the cached images
    stamps_s: Array
    poses: Array  # (n, 4, 4) of the camera's level axes, in camera heights
    segment_ids: Array  # (n,): increases wherever the motion from the previous frame is unknown
    is_six_dof: bool
    label_source: LabelSource

    def __len__(self) -> int:
        return len(self.frame_indices)

    @property
    def fingerprint(self) -> DatasetFingerprint:
        return DatasetFingerprint(len(self), round(float(self.stamps_s[0]), 3), self.label_source)

    def write_index(self) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        with replace_atomically(self.cache_path.with_suffix(INDEX_SUFFIX)) as path, path.open("wb") as file:
            np.savez(file, **arrays, is_six_dof=self.is_six_dof, label_source=self.label_source.value)  # type: ignore[arg-type]

    @classmethod
    def read_index(cls, cache_path: Path) -> "LabelledSequence":
        with np.load(cache_path.with_suffix(INDEX_SUFFIX)) as file:
            fields = dict(file)
        fields["is_six_dof"] = bool(fields["is_six_dof"])
        fields["label_source"] = LabelSource(str(fields["label_source"]))
        return cls(cache_path, **fields)

    def select_frames(self, frames: slice) -> "LabelledSequence":
        return replace(
            self,
            frame_indices=self.frame_indices[frames],
            stamps_s=self.stamps_s[frames],
            poses=self.poses[frames],
            segment_ids=self.segment_ids[frames],
        )

    @cached_property
    def _images(self) -> Array:
        return np.memmap(self.cache_path.with_suffix(FRAMES_SUFFIX), np.uint8, "r").reshape(-1, *self.image_shape)

    @cached_property
    def _cell_labels(self) -> Array:
        labels = np.memmap(self.cache_path.with_suffix(CELLS_SUFFIX), landmark_labels.DTYPE, "r")
        return labels.reshape(-1, *landmark_labels.SHAPE)

    def compute_end_indices(self, max_interval_s: float) -> Array:
        """Return for each frame the index after its last possible target frame."""
        if self.label_source is LabelSource.ODOMETRY:
            max_interval_s = min(max_interval_s, MAX_ODOMETRY_INTERVAL_S)
        interval_ends = np.searchsorted(self.stamps_s, self.stamps_s + max_interval_s, "right")
        segment_ends = np.searchsorted(self.segment_ids, self.segment_ids, "right")
        return np.asarray(np.minimum(np.maximum(interval_ends, np.arange(len(self)) + 2), segment_ends))

    def load_pair(self, first: int, second: int) -> Pair:
        first_from_second = np.linalg.solve(self.poses[first], self.poses[second])
        values = {
            "images": self._images[self.frame_indices[[first, second]]],
            "interval_s": [min(abs(self.stamps_s[second] - self.stamps_s[first]), MAX_INTERVAL_S)],
            "has_overlap": True,
            "motion": np.append(first_from_second[:2, 3], rotations.compute_yaw(first_from_second)),
            "rotation": first_from_second[:3, :3],
            "translation": first_from_second[:3, 3],
            "is_six_dof": self.is_six_dof,
        }
        if self.mask.size:
            cell_labels = self._cell_labels[self.frame_indices[first]]
            values |= landmark_labels.build_dense_labels(cell_labels, first_from_second, self.mask[0])
        return build_pair(values)


def _jitter_exposure(rng: np.random.Generator, images: Array) -> Array:
    gamma, gain = np.exp(rng.normal(size=2) * 0.2)
    lookup_table = 255 * gain * (np.arange(256) / 255) ** gamma
    return np.asarray(np.clip(lookup_table + 0.5, 0, 255).astype(np.uint8)[images])


class RecordedPairDataset:
    def __init__(self, sequences: Sequence[LabelledSequence], rule: PairRule) -> None:
        self._sequences = sequences
        self._offsets = np.cumsum([0, *map(len, sequences[:-1])])
        poses = np.concatenate([sequence.poses for sequence in sequences])
        end_indices = [
            offset + sequence.compute_end_indices(rule.max_interval_s)
            for offset, sequence in zip(self._offsets, sequences, strict=True)
        ]
        self.sampler = PairSampler(
            np.concatenate([sequence.stamps_s for sequence in sequences]),
            np.column_stack([poses[:, :2, 3], rotations.compute_yaw(poses)]),
            np.concatenate(end_indices),
            rule,
        )

    def sample_pair(self, rng: np.random.Generator, augment: bool = True) -> Pair:
        indices = np.array(self.sampler.sample_indices(rng))
        sequence_index = int(np.searchsorted(self._offsets, indices[0], "right")) - 1
        first, second = indices - self._offsets[sequence_index]
        if augment and rng.random() < REVERSAL_PROBABILITY:
            first, second = second, first
        pair = self._sequences[sequence_index].load_pair(first, second)
        if augment:
            pair["images"] = _jitter_exposure(rng, pair["images"])
        return pair
