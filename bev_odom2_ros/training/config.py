"""The hyperparameters of a training run, as its checkpoint stores them."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Any

WARM_UP_STEPS = 100
DECAY_FRACTION = 0.5  # of the steps, at the end, over which the learning rate of `lite` falls linearly to zero
EPOCH_DECAY = 0.95


class LabelSource(Enum):
    GROUND_TRUTH = "ground_truth"
    ODOMETRY = "odometry"


@dataclass(frozen=True)
class DatasetFingerprint:
    """Identifies a training input, so that resuming with another one is detected."""

    frame_count: int
    start_s: float  # rounded to milliseconds
    label_source: LabelSource

    def to_dict(self) -> dict[str, Any]:
        return {"frame_count": self.frame_count, "start_s": self.start_s, "label_source": self.label_source.value}


def _migrate_fingerprint(stored: str | dict[str, Any]) -> dict[str, Any]:
    """Release 0.2.0 stored text such as "800 frames from 12.345 s, self-supervised"."""
    if isinstance(stored, dict):
        return stored
    frame_count, start_s = re.findall(r"-?\d[\d.]*", stored)
    label_source = LabelSource.ODOMETRY if stored.endswith("self-supervised") else LabelSource.GROUND_TRUTH
    return DatasetFingerprint(int(frame_count), float(start_s), label_source).to_dict()


def migrate_stored_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the `TrainingConfig.to_dict` form of a configuration that any release stored."""
    defaults = TrainingConfig(stored["steps"], stored["batch_size"], stored["learning_rate"]).to_dict()
    migrated = {key: stored.get(key, default) for key, default in defaults.items()}
    return migrated | {"recordings": [_migrate_fingerprint(entry) for entry in migrated["recordings"]]}


@dataclass(frozen=True)
class TrainingConfig:
    step_count: int
    batch_size: int  # per process
    learning_rate: float
    simulated_fraction: float = 1.0
    steps_per_epoch: int | None = None  # if set, the paper's optimiser and schedule; otherwise those of `lite`
    seed: int = 0
    datasets: tuple[DatasetFingerprint, ...] = ()
    textures_sha256: str | None = None

    @property
    def simulated_pair_count(self) -> int:
        """Per batch. A source with a non-zero fraction contributes at least one pair."""
        min_count = 1 if self.simulated_fraction > 0 else 0
        max_count = self.batch_size - 1 if self.simulated_fraction < 1 else self.batch_size
        return min(max(round(self.simulated_fraction * self.batch_size), min_count), max_count)

    @property
    def recorded_pair_count(self) -> int:
        return self.batch_size - self.simulated_pair_count

    def compute_learning_rate(self, step: int) -> float:
        """Return the paper's exponential decay per epoch, or for `lite` a warm-up, plateau and linear decay."""
        if self.steps_per_epoch:
            return self.learning_rate * EPOCH_DECAY ** (step // self.steps_per_epoch)
        warm_up = (step + 1) / min(WARM_UP_STEPS, self.step_count / 5)
        decay = (self.step_count - step) / (DECAY_FRACTION * self.step_count)
        return self.learning_rate * min(warm_up, 1.0, decay)

    def to_dict(self) -> dict[str, Any]:
        """The keys are part of the checkpoint format."""
        return {
            "steps": self.step_count,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "simulated_share": self.simulated_fraction,
            "epoch_steps": self.steps_per_epoch,
            "seed": self.seed,
            "recordings": [fingerprint.to_dict() for fingerprint in self.datasets],
            "textures_sha256": self.textures_sha256,
        }
