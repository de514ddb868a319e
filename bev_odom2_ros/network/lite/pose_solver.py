"""The 5-DoF head: a differentiable Gauss-Newton solver for the camera's motion, from perspective-view flow.

A regression head lets depth errors leak into yaw. Here each cell's depth uncertainty is marginalised into the
covariance of its flow, so flow along an epipolar line barely constrains the rotation. The network predicts the flow
and all weights, and is trained through the last iteration.

A cell with unit ray r and inverse range q has the residual

    e = B p / |p|,    p = R^T (r - q t),    q = g (-r_z - n . r_xy) + (1 - g) (1 + s) q_predicted,

where B maps a change of the observed ray to pixels, g is the ground probability, n the ground normal's x and y, and
s a scale error common to all depths off the ground. Residuals are whitened and have a Cauchy loss (IRLS).

In ONNX Runtime most operators here cost more to dispatch than to compute, so the code minimises their number.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.network.layers import CayleyTransform, ModuleWithConstants

PARAMETER_COUNT = 9  # rotation (3), t in camera heights (3), n (2) and s (1)
PRIOR_SIGMAS = (0.05, 0.05, 1.0, 3.0, 3.0, 3.0, 0.02, 0.02, 0.2)
PLANAR_MOTION_SIGMA = 0.006  # radians between the translation and the ground plane


class CellObservations(NamedTuple):
    """The network's predictions for each cell, as (b, channels, cells)."""

    flow: Tensor  # 2 channels, pixels
    flow_covariance: Tensor  # 3 channels: xx, xy, yy
    weight: Tensor
    ground_probability: Tensor
    inverse_range: Tensor  # in 1 / camera heights, if the cell is not ground
    inverse_range_sigma: Tensor


class PoseSolution(NamedTuple):
    rotation: Tensor  # (b, 3, 3): the second camera in the first camera's axes
    state: Tensor  # (b, 6, 1): t, n and s
    sigmas: Tensor  # (b, PARAMETER_COUNT)
    residual: Tensor  # (b, 2, cells): observed minus predicted flow, before the last update
    inlier_weights: Tensor  # (b, 1, cells), in (0, 1]

    @property
    def translation(self) -> Tensor:
        """(b, 3) in camera heights."""
        return self.state[:, :3, 0]


class _IterationConstants(NamedTuple):
    """What all iterations share, as (b, 1 or 2 image axes, rows, cells). The image axes are leftward and upward."""

    by_ray: Tensor  # 3 rows: B
    by_rotation: Tensor  # 3 rows: the Jacobian of -e
    inverse_range_offset: Tensor  # 1 row: q where n = 0 and s = 0
    inverse_range_jacobian: Tensor  # 3 rows: by n and s
    inverse_range_sigma: Tensor  # 1 row
    flow_covariance: Tensor  # 2 rows
    weight: Tensor  # 1 row


class GaussJordanSolver(ModuleWithConstants):
    """Solves normal equations by Gauss-Jordan elimination without pivoting, because ONNX has no matrix inverse."""

    MIN_PIVOT = 0.05  # only rounding errors can reach this, which is below the weakest prior information
    identity_block: Tensor
    column_masks: Tensor
    diagonal_indices: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        identity = torch.eye(2 * size + 1)
        self.register_constant("identity_block", functional.pad(torch.eye(size), (size + 1, 0, 0, size + 1)))
        self.register_constant("column_masks", identity[:size, None] * (1 - identity))
        self.register_constant("diagonal_indices", torch.arange(len(identity))[None, None])

    def forward(self, equations: Tensor) -> tuple[Tensor, Tensor]:
        """Return -H^-1 g (b, size, 1) and the square root of the diagonal of H^-1 (b, size).

        The first `size` rows of `equations` (b, size + 1, size + 1) are [H | g].
        """
        size = self.size
        diagonal_indices = self.diagonal_indices.expand(equations.shape[0], -1, -1)
        # [H | g | I] is padded to a square, so that one matrix product eliminates a column.
        augmented = functional.pad(equations, (0, size, 0, size)) + self.identity_block
        for index in range(size):
            pivots = augmented.gather(1, diagonal_indices).clamp(min=self.MIN_PIVOT)
            augmented = augmented - (augmented * self.column_masks[index] / pivots) @ augmented
        pivots = augmented.gather(2, diagonal_indices[..., :size].transpose(1, 2)).clamp(min=self.MIN_PIVOT)
        solution = augmented[:, :size] / pivots
        variances = solution.gather(2, diagonal_indices[..., size + 1 :].transpose(1, 2)).flatten(1)
        return -solution[..., size : size + 1], variances.clamp(min=1e-14).sqrt()


class PoseSolver(ModuleWithConstants):
    pixels: Tensor
    rays: Tensor
    identity: Tensor
    tilt_from_up_axis: Tensor
    prior_hessian: Tensor
    prior_gradient_weights: Tensor

    def __init__(self, stride: int) -> None:
        super().__init__()
        pixels = panorama.compute_cell_centres(stride).reshape(-1, 2)
        prior_information = functional.pad(torch.tensor(PRIOR_SIGMAS) ** -2, (0, 1))
        self.register_constant("pixels", pixels.T)
        self.register_constant("rays", panorama.compute_rays(pixels).T)
        self.register_constant("identity", torch.eye(3))
        self.register_constant("tilt_from_up_axis", torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 0]]))
        self.register_constant("prior_hessian", prior_information.diag())
        self.register_constant(
            "prior_gradient_weights", functional.pad(prior_information[:, None], (PARAMETER_COUNT, 0))
        )
        self.cayley = CayleyTransform()
        self.linear_solver = GaussJordanSolver(PARAMETER_COUNT)

    def forward(
        self, observations: CellObservations, iteration_count: int, initial: PoseSolution | None = None
    ) -> PoseSolution:
        batch_size = observations.flow.shape[0]
        constants = self._compute_constants(observations)
        rotation = self.identity.expand(batch_size, 3, 3) if initial is None else initial.rotation
        state = observations.flow.new_zeros(batch_size, 6, 1) if initial is None else initial.state
        for iteration in range(iteration_count):
            with torch.set_grad_enabled(torch.is_grad_enabled() and iteration == iteration_count - 1):
                is_robust = initial is not None or iteration > 0
                solution = self._run_iteration(constants, rotation.detach(), state.detach(), is_robust)
            rotation = solution.rotation
            state = solution.state
        return solution

    def _compute_constants(self, observations: CellObservations) -> _IterationConstants:
        column, row = (self.pixels + observations.flow).split(1, 1)
        exponential = ((panorama.HORIZON_ROW - row.clamp(-16, panorama.ROWS + 4)) / panorama.ROW_STRETCH).exp()
        sinh = (exponential - exponential.reciprocal()) / 2
        cosh = exponential - sinh
        azimuth = (panorama.CENTRE_COLUMN - column) * panorama.RADIANS_PER_PIXEL
        elevation = sinh * (panorama.ROW_STRETCH * panorama.RADIANS_PER_PIXEL)
        sin_azimuth, cos_azimuth = azimuth.sin(), azimuth.cos()
        sin_elevation, cos_elevation = elevation.sin(), elevation.cos()
        left = torch.cat([-sin_azimuth, cos_azimuth, sin_azimuth * 0], 1)
        up = torch.cat([-sin_elevation * cos_azimuth, -sin_elevation * sin_azimuth, cos_elevation], 1)
        radians_per_pixel = torch.stack([cos_elevation, cosh], 1).detach() * panorama.RADIANS_PER_PIXEL

        ground_xy, ground_z = (observations.ground_probability * -self.rays).split([2, 1], 1)
        off_ground = (1 - observations.ground_probability) * observations.inverse_range
        xx, xy, yy = observations.flow_covariance.split(1, 1)
        return _IterationConstants(
            by_ray=torch.stack([left, up], 1) / radians_per_pixel,
            by_rotation=(torch.stack([up, -left], 1) / radians_per_pixel).detach(),
            inverse_range_offset=(ground_z + off_ground)[:, None],
            inverse_range_jacobian=torch.cat([ground_xy, off_ground], 1)[:, None],
            inverse_range_sigma=observations.inverse_range_sigma[:, None],
            flow_covariance=torch.cat([xx, xy, xy, yy], 1).reshape(xx.shape[0], 2, 2, -1),
            weight=observations.weight[:, None],
        )

    def _run_iteration(
        self, constants: _IterationConstants, rotation: Tensor, state: Tensor, is_robust: bool
    ) -> PoseSolution:
        translation, structure = state.split(3, 1)
        local_translation = rotation.transpose(1, 2) @ translation
        inverse_range = structure.transpose(1, 2)[:, None] @ constants.inverse_range_jacobian
        inverse_range = inverse_range + constants.inverse_range_offset
        negated_point = local_translation[:, None] * inverse_range - (rotation.transpose(1, 2) @ self.rays)[:, None]
        by_point = constants.by_ray / (negated_point.detach().square().sum(2, keepdim=True) + 1e-2).sqrt()
        negated_residual = (by_point * negated_point).sum(2, keepdim=True)

        # The rows are the Jacobian of -e by the 9 parameters, and -e itself.
        by_inverse_range = local_translation[:, None].transpose(2, 3) @ by_point.detach()
        by_translation = (by_point * inverse_range).detach()
        by_structure = (by_inverse_range * constants.inverse_range_jacobian).detach()
        system = torch.cat([constants.by_rotation, by_translation, by_structure, negated_residual], 2)
        depth_sigma = by_inverse_range * constants.inverse_range_sigma
        covariance = constants.flow_covariance + depth_sigma * depth_sigma.transpose(1, 2)
        equations, inlier_weights = _accumulate_equations(system, covariance, constants.weight, is_robust)

        prior_equations = self._build_prior_equations(rotation, translation, local_translation, structure)
        update, sigmas = self.linear_solver(equations + prior_equations)
        rotation_update, translation_update, structure_update = update.split(3, 1)
        return PoseSolution(
            rotation @ self.cayley(rotation_update),
            state + torch.cat([rotation @ translation_update, structure_update], 1),
            sigmas.detach(),
            -negated_residual.detach().flatten(2),
            inlier_weights.flatten(2),
        )

    def _build_prior_equations(
        self, rotation: Tensor, translation: Tensor, local_translation: Tensor, structure: Tensor
    ) -> Tensor:
        """Build the normal equations of the zero-mean priors and of the planar-motion constraint (n, 1) . t = 0."""
        zero = self.identity[:1, 1:2].expand(rotation.shape[0], 1, 1)
        normal = torch.cat([structure[:, :2], zero + 1], 1)
        jacobian = [zero, zero, zero, rotation.transpose(1, 2) @ normal, translation[:, :2], zero]
        constraint = torch.cat([*jacobian, normal.transpose(1, 2) @ translation], 1)
        variance = translation.transpose(1, 2) @ translation * PLANAR_MOTION_SIGMA**2 + 1e-7
        tilt = self.tilt_from_up_axis @ rotation[:, 2:].transpose(1, 2)  # roll, pitch and 0, for small angles
        parameters = torch.cat([tilt, local_translation, structure, zero], 1)
        priors = parameters * self.prior_gradient_weights + self.prior_hessian
        return priors + torch.div(constraint @ constraint.transpose(1, 2), variance)


def _accumulate_equations(system: Tensor, covariance: Tensor, weight: Tensor, is_robust: bool) -> tuple[Tensor, Tensor]:
    """Sum w S C^-1 S^T over the cells, for `system` S (b, 2, 10, cells) and `covariance` C (b, 2, 2, cells).

    Return the sum (b, 10, 10) and the Cauchy weights. The LDL^T factors of C decorrelate the two image axes.
    """
    variance_x, xy, _, yy = covariance.flatten(1, 2)[:, None].split(1, 2)
    lower_factor = xy / variance_x
    variance_y = (yy - lower_factor * xy).clamp(min=1e-4)
    system_x, system_y = system.split(1, 1)
    system_y = system_y - lower_factor * system_x
    chi2 = system_x[:, :, -1:].square() / variance_x + system_y[:, :, -1:].square() / variance_y
    inlier_weights = (1 + chi2.detach() * 0.25).reciprocal()
    if is_robust:
        weight = weight * inlier_weights
    equations_x = (system_x * (weight / variance_x)) @ system_x.transpose(2, 3)
    equations_y = (system_y * (weight / variance_y)) @ system_y.transpose(2, 3)
    return (equations_x + equations_y).flatten(1, 2), inlier_weights
