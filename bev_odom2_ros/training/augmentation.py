"""Artefacts that are fixed to the camera, applied to a batch of panoramas on the training device.

None of them moves with the scene, so a network that tracks them underestimates the motion. No operation synchronises
with the host.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.training.pair import Batch

BODY_INVERSE_RANGE_GAIN = 1.5  # the robot's body is nearer than what it hides


class _Augmenter:
    """Each `add_` method takes and returns intensities (b, 2, rows, columns) in 0 to 1, and affects a few pairs."""

    def __init__(self, images: Tensor, mask: Tensor, generator: torch.Generator) -> None:
        self._generator = generator
        self._device = images.device
        self._batch_size = len(images)
        self._mask = mask
        self._x = torch.arange(panorama.COLUMNS, device=self._device).float()
        self._y = torch.arange(panorama.ROWS, device=self._device).float()[:, None]
        self._bottom_row = (mask * self._y).amax((2, 3), keepdim=True)
        self._ground_row_count = (self._bottom_row - panorama.HORIZON_ROW).clamp(min=8)
        self._depression = (self._y - panorama.HORIZON_ROW) / self._ground_row_count  # 1 at the bottom row
        self._mean = (images * mask).sum((1, 2, 3), keepdim=True) / (2 * mask.sum((2, 3), keepdim=True) + 1)

    def _sample_uniform(self, low: float, high: float, per_frame: bool = False) -> Tensor:
        shape = self._batch_size, 2 if per_frame else 1, 1, 1
        return torch.empty(shape, device=self._device).uniform_(low, high, generator=self._generator)

    def _sample_bernoulli(self, probability: float) -> Tensor:
        return (self._sample_uniform(0, 1) < probability).float()

    def _sample_field(self, rows: int, columns: int) -> Tensor:
        """Return Gaussian noise on a grid of `rows` x `columns`, interpolated to the panorama."""
        noise = torch.randn(self._batch_size, 1, rows, columns, generator=self._generator, device=self._device)
        return functional.interpolate(noise, (panorama.ROWS, panorama.COLUMNS), mode="bicubic")

    def _sample_column_offsets(self, max_shift: float, min_scale: float, max_scale: float) -> Tensor:
        centre = panorama.CENTRE_COLUMN + self._sample_uniform(-max_shift, max_shift)
        return (self._x - centre) / self._sample_uniform(min_scale, max_scale)

    def add_own_shadow(self, images: Tensor) -> Tensor:
        flank = self._sample_column_offsets(72, 20, 90).abs() ** self._sample_uniform(2, 6)
        distance_inside = self._depression - self._sample_uniform(0.25, 0.9) - flank + 0.12 * self._sample_field(8, 14)
        shadow = (distance_inside * self._sample_uniform(8, 50)).sigmoid()
        return images * (1 - self._sample_bernoulli(0.07) * self._sample_uniform(0.25, 0.65) * shadow)

    def add_headlight(self, images: Tensor) -> Tensor:
        """An elliptical beam with a soft or a sharp edge, and sometimes rings."""
        row_offsets = (self._depression - self._sample_uniform(0.3, 0.9)) / self._sample_uniform(0.25, 0.8)
        radius = torch.hypot(self._sample_column_offsets(30, 25, 90), row_offsets)
        beam = ((1 - radius) * self._sample_uniform(1, 4.2).exp()).sigmoid()
        rings = (radius * self._sample_uniform(12, 50) + self._sample_uniform(0, 2 * math.pi)).cos()
        beam = beam * (1 + self._sample_bernoulli(0.5) * self._sample_uniform(0, 0.3) * rings)
        gain = self._sample_uniform(0.08, 0.5) + self._sample_uniform(0.6, 1.3) * beam
        return torch.lerp(images, images * gain, self._sample_bernoulli(0.06))

    def add_flicker_bands(self, images: Tensor) -> Tensor:
        """Pulsed lighting under a rolling shutter. The bands follow the real image's rows, and may drift."""
        curvature = self._sample_uniform(0, 0.3) * (self._x / panorama.CENTRE_COLUMN - 1).square()
        image_rows = (self._y - panorama.HORIZON_ROW) * (1 + curvature)
        drift = self._sample_uniform(0, 2 * math.pi, per_frame=True) * self._sample_uniform(-0.5, 1).clamp(min=0)
        phase = image_rows / self._sample_uniform(0, 2.6).exp() + self._sample_uniform(0, 2 * math.pi) + drift
        return images * (1 + self._sample_bernoulli(0.06) * self._sample_uniform(0.02, 0.45) * phase.sin())

    def add_glare(self, images: Tensor) -> Tensor:
        strength = self._sample_uniform(0.05, 0.5) * self._sample_uniform(0.9, 1.1, per_frame=True)
        return images + self._sample_bernoulli(0.12) * strength * self._mean * self._sample_field(3, 5).sigmoid()

    def add_lens_dirt(self, images: Tensor) -> Tensor:
        """Large or small spots that absorb light, or scatter it."""
        field = torch.lerp(self._sample_field(14, 24), self._sample_field(28, 48), self._sample_bernoulli(0.5))
        coverage = ((field - self._sample_uniform(0.7, 2.2)) * self._sample_uniform(3, 10)).sigmoid()
        opacity = self._sample_bernoulli(0.08) * self._sample_uniform(0.25, 0.95)
        return torch.lerp(images, self._mean * self._sample_uniform(-1, 1.6).clamp(min=0), opacity * coverage)

    def sample_body_coverage(self) -> Tensor:
        """Return the opacity (b, 1, rows, columns) of a part of the robot that no mask hides."""
        outline = 2 * self._sample_field(4, 10) - self._sample_column_offsets(42, 15, 60).square()
        top_row = self._bottom_row - self._sample_uniform(0.08, 0.4) * self._ground_row_count - outline
        return self._sample_bernoulli(0.06) * (self._y - top_row + 0.5).clamp(0, 1)

    def add_body(self, images: Tensor, coverage: Tensor) -> Tensor:
        texture = 1 + self._sample_uniform(0, 0.4) * (3 * self._sample_field(16, 28)).tanh()
        noise = 0.004 * torch.randn(images.shape, generator=self._generator, device=self._device)
        return torch.lerp(images, self._mean * self._sample_uniform(0.2, 1.6) * texture + noise, coverage)

    def add_text_overlay(self, images: Tensor) -> Tensor:
        is_in_rows = (self._y - self._bottom_row + self._sample_uniform(4, 28)).abs() < 2
        is_in_columns = self._sample_column_offsets(60, 12, 35).abs() < 1
        glyphs = (3 * self._sample_field(64, 150)).sigmoid() * (is_in_rows & is_in_columns)
        return torch.lerp(images, torch.ones_like(images), self._sample_bernoulli(0.03) * glyphs)

    def add_image_processing(self, images: Tensor) -> Tensor:
        """Unsharp masking, contrast and gamma, as an image signal processor applies them."""
        local_mean = functional.avg_pool2d(images * self._mask, 3, 1, 1)
        local_mean = local_mean / (functional.avg_pool2d(self._mask, 3, 1, 1) + 1e-4)
        images = images + self._sample_bernoulli(0.35) * self._sample_uniform(0.2, 1.2) * (images - local_mean)
        images = images + self._sample_bernoulli(0.4) * self._sample_uniform(-0.3, 0.6) * (images - self._mean)
        return images.clamp(0, 1) ** (self._sample_bernoulli(0.5) * self._sample_uniform(-0.35, 0.35)).exp()


def augment_batch(batch: Batch, generator: torch.Generator) -> Batch:
    """Return `batch` with random artefacts. Cells on the robot's body are labelled as not ground, with zero flow."""
    images = batch["images"].squeeze(2) / 255
    augmenter = _Augmenter(images, batch["mask"], generator)
    images = augmenter.add_own_shadow(images)
    images = augmenter.add_headlight(images)
    images = augmenter.add_flicker_bands(images)
    body_coverage = augmenter.sample_body_coverage()
    images = augmenter.add_body(images, body_coverage)
    images = augmenter.add_glare(images)
    images = augmenter.add_lens_dirt(images)
    images = augmenter.add_text_overlay(images)
    images = augmenter.add_image_processing(images)
    is_body = functional.avg_pool2d(body_coverage, panorama.CELL_SIZE_PX) >= 0.5
    return batch | {
        "images": ((images * 255).round() * batch["mask"]).unsqueeze(2),
        "is_ground": batch["is_ground"].masked_fill(is_body, 0),
        "flow": batch["flow"].masked_fill(is_body, 0),
        "inverse_range": torch.where(is_body, batch["inverse_range"] * BODY_INVERSE_RANGE_GAIN, batch["inverse_range"]),
    }
