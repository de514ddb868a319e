"""One optimisation step, validation, and the state that a checkpoint stores."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from bev_odom2_ros.network.factory import Network
from bev_odom2_ros.network.lite.network import LiteNetwork
from bev_odom2_ros.training.config import TrainingConfig
from bev_odom2_ros.training.cuda_graph import GraphedFunction
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.full_size_objective import FullSizeObjective
from bev_odom2_ros.training.lite_objective import LiteObjective
from bev_odom2_ros.training.optimiser import AdamOptimiser, MuonOptimiser
from bev_odom2_ros.training.pair import Batch

MAX_EMA_DECAY = 0.99  # `lite` exports an exponential moving average of its weights; the paper exports the last ones
MAX_GRADIENT_NORM = 2.0
MIN_VALIDATION_LENGTH = 0.05  # camera heights; the least divisor of a relative translation error


@dataclass(frozen=True)
class RuntimeOptions:
    """How a run uses this machine. These may change when it is resumed."""

    save_interval_steps: int = 250
    pause_after_minutes: float | None = None
    time_budget_minutes: float | None = None  # shortens the schedule so that the run finishes in this time
    worker_count: int | None = None  # None: no workers on a CPU, and all spare cores with a GPU
    mixed_precision: bool = False  # bfloat16 convolutions, which a GPU always uses
    compile_network: bool = False
    cuda_graph: bool = True


class ValidationErrors(NamedTuple):
    """Medians over single pairs."""

    translation_percent: float
    yaw_deg: float


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class Trainer:
    def __init__(
        self, network: Network, config: TrainingConfig, context: DistributedContext, runtime: RuntimeOptions
    ) -> None:
        self.network = network
        self.config = config
        self.step = 0
        self._context = context
        is_cuda = context.device.type == "cuda"
        self._mixed_precision = runtime.mixed_precision or is_cuda

        objective = LiteObjective(network) if isinstance(network, LiteNetwork) else FullSizeObjective(network)
        objective.to(context.device).train()
        for layer in objective.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._loss_weights = dict(objective.WEIGHTS)
        if not network.config.flags.flow_loss:
            self._loss_weights["bev_flow"] = 0.0
        is_distributed = context.world_size > 1
        module = DistributedDataParallel(objective, find_unused_parameters=True) if is_distributed else objective
        self._objective = torch.compile(module) if runtime.compile_network else module

        uses_paper_schedule = config.steps_per_epoch is not None
        self._optimiser = AdamOptimiser(network) if uses_paper_schedule else MuonOptimiser(network)
        ema_decay = 0.0 if uses_paper_schedule else min(MAX_EMA_DECAY, 1 - 1 / (1 + config.step_count / 20))
        self._update_ema = get_ema_multi_avg_fn(ema_decay)
        self._ema_objective = copy.deepcopy(objective).eval()
        self._tensors = _list_float_tensors(network)
        self._ema_tensors = _list_float_tensors(self._ema_objective.network)
        self._statistics = [buffer for name, buffer in network.named_buffers() if ".running_" in name]

        self._batch: Batch = {}
        self._run_backward: Callable[[], tuple[Batch, Tensor, Tensor]] = self._compute_gradients
        self._run_update: Callable[[], None] = self._update_weights
        can_capture = is_cuda and not (uses_paper_schedule or is_distributed or runtime.compile_network)
        if runtime.cuda_graph and can_capture:
            self._run_backward = GraphedFunction(self._compute_gradients)
            self._run_update = GraphedFunction(self._update_weights)

    def train_step(self, batch: Batch) -> Batch | None:
        """Return the losses; or None, with nothing changed, if a gradient or batch-norm statistic is not finite."""
        for name, value in batch.items():
            if name not in self._batch:
                self._batch[name] = torch.empty_like(value, device=self._context.device)
            self._batch[name].copy_(value)
        self._optimiser.set_learning_rate(self.config.compute_learning_rate(self.step))
        self.step += 1
        terms, is_finite, previous_statistics = self._run_backward()
        if self._context.reduce_any(not is_finite):
            sizes = [statistic.numel() for statistic in self._statistics]
            for statistic, previous in zip(self._statistics, previous_statistics.split(sizes), strict=True):
                statistic.copy_(previous)
            return None
        self._run_update()
        return {name: term.clone() for name, term in terms.items()}

    def _compute_gradients(self) -> tuple[Batch, Tensor, Tensor]:
        """Return the losses, whether the step is finite, and the batch-norm statistics from before it."""
        previous_statistics = torch.cat(self._statistics)
        self.network.zero_grad()
        # With the cache, a weight first cast under `no_grad`, in `lite`'s first iteration, would get no gradient.
        with torch.autocast(self._context.device.type, torch.bfloat16, self._mixed_precision, cache_enabled=False):
            terms, _ = self._objective(self._batch)
        loss = torch.stack([self._loss_weights[name] * term for name, term in terms.items()]).sum()
        # On a CPU, torch's backward pass can crash on NaN sampling coordinates.
        if not loss.is_cuda and self._context.reduce_any(not loss.isfinite()):
            return {}, torch.tensor(False), previous_statistics
        torch.autograd.backward(loss)
        gradient_norm = nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        is_finite = gradient_norm.isfinite() & torch.cat(self._statistics).isfinite().all()
        return {name: term.detach() for name, term in terms.items()}, is_finite, previous_statistics

    def _update_weights(self) -> None:
        self._optimiser.update_parameters()
        self._update_ema(self._ema_tensors, self._tensors, None)

    @torch.no_grad()
    def validate_batches(self, batches: Sequence[Batch]) -> ValidationErrors:
        """Evaluate the weights that would be exported."""
        errors, lengths = [], []
        for batch in batches:
            _, error = self._ema_objective({name: value.to(self._context.device) for name, value in batch.items()})
            has_overlap = batch["has_overlap"] > 0
            errors.append(error.cpu()[has_overlap])
            lengths.append(batch["motion"][has_overlap, :2].norm(dim=1))
        translation_errors, yaw_errors = torch.cat(errors).split([2, 1], 1)
        relative_errors = translation_errors.norm(dim=1) / torch.cat(lengths).clamp(min=MIN_VALIDATION_LENGTH)
        return ValidationErrors(float(100 * relative_errors.median()), float(yaw_errors.abs().median().rad2deg()))

    def get_export_weights(self) -> dict[str, Tensor]:
        return {name: value.cpu() for name, value in self._ema_objective.network.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        """The keys are part of the checkpoint format."""
        return {
            "weights": self.get_export_weights(),
            "latest_weights": self.network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "step": self.step,
            "recipe": self.config.to_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["latest_weights"])
        self._ema_objective.network.load_state_dict(state["weights"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.step = state["step"]
