"""Samples the frames of a run with the worst state and uncertainty, spread over its length, in bounded memory."""

import math
from dataclasses import dataclass, replace
from operator import attrgetter

import cv2
import numpy as np

from bev_odom2_ros.core.types import State, Step
from bev_odom2_ros.utils.arrays import Array

BIN_COUNT = 16
SNAPSHOT_COUNT = 4
MAX_WIDTH_PX = 800
_STATE_SEVERITIES = {State.LOST: 2, State.DEGRADED: 1}
_get_severity = attrgetter("severity")


@dataclass(frozen=True)
class FrameSnapshot:
    step: Step
    image: Array

    @property
    def speed_sigma(self) -> float:
        return float(np.sqrt(np.trace(self.step.covariance[:2, :2])) / self.step.interval_s)

    @property
    def severity(self) -> tuple[int, float]:
        return _STATE_SEVERITIES.get(self.step.state, 0), self.speed_sigma


class WorstFrameSampler:
    """Keeps the worst snapshot of each bin of consecutive frames. The bin size doubles whenever all bins are full."""

    def __init__(self) -> None:
        self._snapshots: list[FrameSnapshot] = []
        self._bin_size = 1
        self._frame_count = 0

    def add_snapshot(self, snapshot: FrameSnapshot) -> None:
        if self._frame_count == BIN_COUNT * self._bin_size:
            pairs = zip(self._snapshots[::2], self._snapshots[1::2], strict=True)
            self._snapshots = [max(pair, key=_get_severity) for pair in pairs]
            self._bin_size *= 2
        bin_index = self._frame_count // self._bin_size
        if bin_index == len(self._snapshots) or snapshot.severity > self._snapshots[bin_index].severity:
            scale = 1 / math.ceil(snapshot.image.shape[1] / MAX_WIDTH_PX)
            thumbnail = cv2.resize(snapshot.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            self._snapshots[bin_index:] = [replace(snapshot, image=thumbnail)]
        self._frame_count += 1

    def get_worst_snapshots(self) -> list[FrameSnapshot]:
        """Return at most SNAPSHOT_COUNT, in the order of their stamps."""
        worst = sorted(self._snapshots, key=_get_severity)[-SNAPSHOT_COUNT:]
        return sorted(worst, key=lambda snapshot: snapshot.step.stamp_ns)
