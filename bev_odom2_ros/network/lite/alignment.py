"""Sub-pixel flow between two feature maps, by one differentiable, damped Lucas-Kanade step."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.network.layers import ModuleWithConstants, compute_symlog, sum_channels, upsample_bilinear

DAMPING = 0.02  # added to the diagonal of the structure tensor, so weak gradients leave the flow unchanged
MATCH_FEATURE_CHANNELS = 8


class AlignmentResult(NamedTuple):
    """All maps are on the panorama's cell grid."""

    flow: Tensor  # (b, 2, h, w) in pixels
    aperture_covariance: Tensor  # (b, 3, h, w): xx, xy, yy of DAMPING times the inverse structure tensor
    match_features: Tensor  # (b, MATCH_FEATURE_CHANNELS, h, w): match quality, as input to later layers


class LucasKanadeStep(ModuleWithConstants):
    """Aligns feature maps at `stride`, whose last channel is the validity mask."""

    grid: Tensor
    grid_units_per_pixel: Tensor

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.samples_per_cell = panorama.CELL_SIZE_PX // stride
        grid_units_per_pixel = 2 / torch.tensor([panorama.COLUMNS, panorama.ROWS])
        centres = torch.from_numpy(panorama.compute_cell_centres(stride))
        self.register_constant("grid_units_per_pixel", grid_units_per_pixel[:, None, None])
        self.register_constant("grid", (centres + 0.5) * grid_units_per_pixel - 1)

    def forward(self, first: Tensor, second: Tensor, initial_flow: Tensor) -> AlignmentResult:
        initial_flow = initial_flow.detach()
        sums = self._sum_normal_equations(first, second, initial_flow)
        xx, xy, yy, x_error, y_error, squared_error, valid_fraction = sums.chunk(7, 1)
        xx = xx + DAMPING
        yy = yy + DAMPING
        determinant = xx * yy - xy * xy
        dx = (yy * x_error - xy * y_error) / determinant
        dy = (xx * y_error - xy * x_error) / determinant
        update = torch.cat([dx, dy], 1) * self.stride
        aperture_covariance = torch.cat([yy, -xy, xx], 1) * (DAMPING / determinant)
        remaining_error = (squared_error - dx * x_error - dy * y_error).abs()
        log_energies = (torch.cat([remaining_error, xx + yy], 1) + 1e-3).log() / 3
        match_features = torch.cat([compute_symlog(update), aperture_covariance, log_energies, valid_fraction], 1)
        return AlignmentResult(initial_flow + update, aperture_covariance, match_features.detach())

    def _sum_normal_equations(self, first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
        """Average Ix Ix, Ix Iy, Iy Iy, Ix e, Iy e, e e and validity over the channels and over 3 x 3 cells."""
        offsets = flow * self.grid_units_per_pixel
        if self.samples_per_cell > 1:
            offsets = upsample_bilinear(offsets, self.samples_per_cell)
        warped = functional.grid_sample(second, self.grid + offsets.permute(0, 2, 3, 1), align_corners=False)
        valid_mask = (first[:, -1:] * warped[:, -1:]).detach()
        error = first[:, :-1] - warped[:, :-1]
        # Central differences of the mean of both maps, as in efficient second-order minimisation.
        padded = functional.pad((first[:, :-1] + warped[:, :-1]) * 0.25, (1, 1, 1, 1))
        gradient_x = (padded[..., 2:] - padded[..., :-2])[:, :, 1:-1]
        gradient_y = (padded[:, :, 2:] - padded[:, :, :-2])[..., 1:-1]
        factors = (
            (gradient_x, gradient_x),
            (gradient_x, gradient_y),
            (gradient_y, gradient_y),
            (gradient_x, error),
            (gradient_y, error),
            (error, error),
        )
        products = torch.cat([sum_channels(left * right) for left, right in factors], 1)
        sums = torch.cat([products * (valid_mask / error.shape[1]), valid_mask], 1)
        if self.samples_per_cell > 1:
            sums = functional.avg_pool2d(sums, self.samples_per_cell)
        return functional.avg_pool2d(sums, 3, 1, 1)
