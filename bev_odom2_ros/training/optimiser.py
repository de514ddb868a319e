"""The paper's Adam; and for `lite`, Muon on the hidden kernels with AdamW on the rest, which needs fewer samples."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

WEIGHT_DECAY = 0.03
MIN_HIDDEN_CHANNELS = 16


class Optimiser(ABC):
    """A sequence of torch optimisers, whose order and parameter order are part of the checkpoint format."""

    optimisers: list[torch.optim.Optimizer]

    @abstractmethod
    def set_learning_rate(self, learning_rate: float) -> None: ...

    @abstractmethod
    def update_parameters(self) -> None: ...

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser in self.optimisers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Load the moments only: the parameter groups hold options of the device that this process runs on."""
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state["state"]})


class AdamOptimiser(Optimiser):
    def __init__(self, network: nn.Module) -> None:
        self._adam = torch.optim.Adam(network.parameters())
        self.optimisers = [self._adam]

    def set_learning_rate(self, learning_rate: float) -> None:
        self._adam.param_groups[0]["lr"] = learning_rate

    def update_parameters(self) -> None:
        self._adam.step()


def _view_as_matrix(kernel: Tensor) -> Tensor:
    """Return (outputs, inputs), which shares the memory of a channels-last `kernel`."""
    return kernel.detach().permute(0, 2, 3, 1).flatten(1)


class MuonOptimiser(Optimiser):
    """`update_parameters` can be captured in a CUDA graph. `network` must be channels-last and on its final device."""

    def __init__(self, network: nn.Module) -> None:
        parameters = list(network.parameters())
        self._kernels = [p for p in parameters if p.ndim == 4 and min(p.shape[:2]) >= MIN_HIDDEN_CHANNELS]
        others = [p for p in parameters if all(p is not kernel for kernel in self._kernels)]
        device = parameters[0].device
        # A graph would freeze torch's scalar Muon rate, so Muon writes unit-rate updates that a tensor then scales.
        self._updates = [torch.zeros_like(_view_as_matrix(kernel)) for kernel in self._kernels]
        self._muon = torch.optim.Muon(
            self._updates, lr=1.0, weight_decay=0.0, momentum=0.9, adjust_lr_fn="match_rms_adamw"
        )
        self._adamw = torch.optim.AdamW(
            others,
            lr=torch.zeros((), device=device),
            betas=(0.9, 0.98),
            weight_decay=0.0,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.optimisers = [self._muon, self._adamw]

    @property
    def _learning_rate(self) -> Tensor:
        learning_rate: Tensor = self._adamw.param_groups[0]["lr"]
        return learning_rate

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rate.fill_(learning_rate)

    def update_parameters(self) -> None:
        for kernel, update in zip(self._kernels, self._updates, strict=True):
            update.zero_()
            update.grad = None if kernel.grad is None else _view_as_matrix(kernel.grad)
        self._muon.step()
        decay = 1 - self._learning_rate * WEIGHT_DECAY
        for kernel, update in zip(self._kernels, self._updates, strict=True):
            if kernel.grad is not None:
                _view_as_matrix(kernel).mul_(decay).addcmul_(update, self._learning_rate)
        self._adamw.step()
