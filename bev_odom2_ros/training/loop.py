"""The training loop, with atomic checkpoints: it can be killed at any time and resumed."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.network import checkpoint
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.pair import Batch
from bev_odom2_ros.training.trainer import RuntimeOptions, Trainer

CHECKPOINT_FILENAME = "checkpoint.pt"
LOG_FILENAME = "log.jsonl"
TENSORBOARD_DIRECTORY = "tensorboard"
MAX_CONSECUTIVE_SKIPPED_STEPS = 50
UNTIMED_STEP_COUNT = 5  # the first steps fill buffers, compile and capture graphs


class StepTimer:
    """Measures the mean duration of a step, without the first `UNTIMED_STEP_COUNT`."""

    def __init__(self) -> None:
        self.mean_duration_s: float | None = None
        self._step_count = 0
        self._start_s = 0.0

    def record_step(self, now_s: float) -> None:
        self._step_count += 1
        if self._step_count <= UNTIMED_STEP_COUNT:
            self._start_s = now_s
        else:
            self.mean_duration_s = (now_s - self._start_s) / (self._step_count - UNTIMED_STEP_COUNT)


class TrainingLoop:
    def __init__(
        self,
        trainer: Trainer,
        validation_batches: Sequence[Batch],
        output_directory: Path,
        runtime: RuntimeOptions,
        context: DistributedContext,
    ) -> None:
        self._trainer = trainer
        self._validation_batches = validation_batches
        self._output_directory = output_directory
        self._runtime = runtime
        self._context = context
        self._max_step_count = trainer.config.step_count
        self._timer = StepTimer()
        self._recent_losses: dict[str, list[Tensor]] = defaultdict(list)
        self._skipped_step_count = 0

    @property
    def is_finished(self) -> bool:
        return self._trainer.step >= self._trainer.config.step_count

    def run_steps(self, batches: Iterator[Batch], start_s: float) -> None:
        """Train until finished or paused. The time limits count from `start_s`, a `time.monotonic` value."""
        trainer, runtime = self._trainer, self._runtime
        is_paused = False
        hide_progress = None if self._context.is_main_process else True
        with tqdm(total=self._max_step_count, initial=trainer.step, unit="step", disable=hide_progress) as progress:
            while not (self.is_finished or is_paused):
                self._record_losses(trainer.train_step(next(batches)))
                elapsed_s = time.monotonic() - start_s
                self._timer.record_step(elapsed_s)
                if runtime.time_budget_minutes is not None:
                    self._fit_schedule(60 * runtime.time_budget_minutes - elapsed_s)
                if runtime.pause_after_minutes is not None:
                    is_paused = self._context.reduce_any(elapsed_s > 60 * runtime.pause_after_minutes)
                progress.total = trainer.config.step_count
                progress.update()
                if trainer.step % runtime.save_interval_steps == 0 or self.is_finished or is_paused:
                    if self._context.is_main_process:
                        self._save_progress()
                    self._recent_losses.clear()

    def _record_losses(self, terms: Batch | None) -> None:
        if terms is not None:
            self._skipped_step_count = 0
            for name, term in terms.items():
                self._recent_losses[name].append(term)
            return
        self._skipped_step_count += 1
        if self._skipped_step_count == MAX_CONSECUTIVE_SKIPPED_STEPS:
            raise ModelError(
                f"training diverged: {self._skipped_step_count} consecutive steps had a non-finite gradient; "
                "restart with a lower --learning-rate"
            )

    def _fit_schedule(self, remaining_s: float) -> None:
        """End the learning-rate schedule at the last step that fits into `remaining_s`."""
        if self._timer.mean_duration_s is None:
            return
        remaining_steps = max(int(-self._context.reduce_max(-remaining_s / self._timer.mean_duration_s)), 0)
        step_count = min(self._trainer.step + remaining_steps, self._max_step_count)
        self._trainer.config = replace(self._trainer.config, step_count=step_count)

    def _save_progress(self) -> None:
        trainer = self._trainer
        checkpoint.save_checkpoint(
            self._output_directory / CHECKPOINT_FILENAME, trainer.network.config, trainer.state_dict()
        )
        errors = trainer.validate_batches(self._validation_batches)
        metrics = {f"loss/{name}": float(torch.stack(terms).mean()) for name, terms in self._recent_losses.items()}
        metrics["validation/translation_percent"] = errors.translation_percent
        metrics["validation/yaw_deg"] = errors.yaw_deg
        metrics["learning_rate"] = trainer.config.compute_learning_rate(trainer.step - 1)
        self._write_metrics(metrics)

        status = f"Step {trainer.step} of {trainer.config.step_count}"
        if self._timer.mean_duration_s is not None:
            remaining_s = self._timer.mean_duration_s * (trainer.config.step_count - trainer.step)
            status += f", {tqdm.format_interval(remaining_s)} left"
        tqdm.write(
            f"{status}: median validation error {errors.translation_percent:.2f} %, {errors.yaw_deg:.3f} degrees"
        )

    def _write_metrics(self, metrics: dict[str, float]) -> None:
        step = self._trainer.step
        with (self._output_directory / LOG_FILENAME).open("a") as log:
            print(json.dumps({"step": step} | {name: round(value, 5) for name, value in metrics.items()}), file=log)
        with SummaryWriter(self._output_directory / TENSORBOARD_DIRECTORY) as writer:
            for name, value in metrics.items():
                writer.add_scalar(name, value, step)
