"""Pyramidal inverse-compositional KLT, with a given affine warp and compensation of gain and bias.

For a zero-mean template T, the keyframe's patch warped into the current frame, and the zero-mean patch I(p) at the
position p, each iteration adds H^-1 sum(grad T (T - g I(p))) to p, with H = sum(grad T grad T') and g = |T| / |I(p)|.

Every level yields a position with an information matrix. They are fused from fine to coarse until the position is
precise on both axes. A sharp patch thus keeps its full resolution, and a blurred one is located on a coarser level,
with a covariance that is elongated along the blur.
"""

import math
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.odometry.frontend.config import MatchNoiseConfig, TrackerConfig
from bev_odom2_ros.odometry.frontend.match_noise import (
    Symmetric,
    compute_eigenvalues,
    compute_match_information,
    fill_square_root,
)
from bev_odom2_ros.odometry.types import Pyramid
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import allocate_stack_buffer, compile_kernel

PATCH_WIDTH, PATCH_HEIGHT = 12, 10
PATCH_AREA = PATCH_WIDTH * PATCH_HEIGHT
PATCH_MARGIN = PATCH_WIDTH // 2 + 2
SKIP_LEVEL = -1  # the start level of a patch that is not searched for

# A patch buffer holds a patch and a one-pixel border, in rows as long as the widest vector registers.
_STRIDE = 16
_INTERIOR_SIZE = _STRIDE * PATCH_HEIGHT
_BUFFER_SIZE = _STRIDE * (PATCH_HEIGHT + 2)
_OFFSETS_X = (np.minimum(np.arange(_BUFFER_SIZE) % _STRIDE, PATCH_WIDTH + 1) - (PATCH_WIDTH + 1) / 2).astype(np.float32)
_OFFSETS_Y = (np.arange(_BUFFER_SIZE) // _STRIDE - (PATCH_HEIGHT + 1) / 2).astype(np.float32)
_INTERIOR_MASK = (np.abs(_OFFSETS_X[:_INTERIOR_SIZE]) < PATCH_WIDTH / 2).astype(np.float32)  # from the second row on

_X, _Y, _XX, _XY, _YY, _CORRELATION, _RESULT_SIZE = range(7)  # columns of one level's result, in pixels of level 0

Shape = tuple[int, int]


class PatchQueries(NamedTuple):
    source_pixels: Array  # (n, 2)
    predicted_pixels: Array  # (n, 2) in the target
    warps: Array  # (n, 2, 2) from offsets in the target to offsets in the source
    start_levels: Array  # (n,) pyramid levels, or SKIP_LEVEL
    max_levels: Array  # (n,) the coarsest level whose position may be used


class TrackedPatches(NamedTuple):
    pixels: Array  # (n, 2)
    whitening: Array  # (n, 2, 2): the square root of each position's information matrix
    levels: Array  # (n,) the coarsest level that was used, or SKIP_LEVEL if the patch was not found


def track_patches(
    source: Pyramid, target: Pyramid, queries: PatchQueries, config: TrackerConfig, noise: MatchNoiseConfig
) -> TrackedPatches:
    """Find patches of `source` in `target`. Without the warps, a ground patch's position is biased as it approaches."""
    count = len(queries.source_pixels)
    tracked = TrackedPatches(np.zeros((count, 2)), np.zeros((count, 2, 2)), np.full(count, SKIP_LEVEL))
    shapes = tuple(level.shape for level in source)
    source, target = (tuple(level.ravel() for level in pyramid) for pyramid in (source, target))
    _track_patches(source, target, shapes, queries, config, noise, tracked, np.empty((len(shapes), _RESULT_SIZE)))
    return tracked


@compile_kernel
def _sample_warped_patch(image: Array, shape: Shape, x: float, y: float, warp: tuple[float, ...], patch: Array) -> None:
    """Fill the buffer `patch` by bilinear interpolation, clamped to the image."""
    indices = allocate_stack_buffer(np.uint32)
    fractions_x, fractions_y = allocate_stack_buffer(np.float32), allocate_stack_buffer(np.float32)
    upper_pairs, lower_pairs = allocate_stack_buffer(np.float32), allocate_stack_buffer(np.float32)
    w00, w01, w10, w11 = np.float32(warp[0]), np.float32(warp[1]), np.float32(warp[2]), np.float32(warp[3])
    max_u, max_v = np.float32(shape[1] - 1.001), np.float32(shape[0] - 1.001)
    zero = np.float32(0)
    for k in range(_BUFFER_SIZE):
        u = np.float32(x) + w00 * _OFFSETS_X[k] + w01 * _OFFSETS_Y[k]
        v = np.float32(y) + w10 * _OFFSETS_X[k] + w11 * _OFFSETS_Y[k]
        u, v = u if u > zero else zero, v if v > zero else zero  # unlike max(), this also clamps NaN
        u, v = u if u < max_u else max_u, v if v < max_v else max_v
        column, row = np.floor(u), np.floor(v)
        indices[k] = np.int32(row * np.float32(shape[1]) + column)
        fractions_x[k], fractions_y[k] = u - column, v - row
    next_row = image[shape[1] :]
    for k in range(_BUFFER_SIZE):
        index = np.uint64(indices[k])
        upper_pairs[2 * k], upper_pairs[2 * k + 1] = image[index], image[index + np.uint64(1)]
        lower_pairs[2 * k], lower_pairs[2 * k + 1] = next_row[index], next_row[index + np.uint64(1)]
    for k in range(_BUFFER_SIZE):
        upper = upper_pairs[2 * k] + fractions_x[k] * (upper_pairs[2 * k + 1] - upper_pairs[2 * k])
        lower = lower_pairs[2 * k] + fractions_x[k] * (lower_pairs[2 * k + 1] - lower_pairs[2 * k])
        patch[k] = upper + fractions_y[k] * (lower - upper)


@compile_kernel
def _sample_patch(image: Array, shape: Shape, x: float, y: float, patch: Array) -> None:
    """Fill the buffer `patch` without a warp, where all pixels share the interpolation weights."""
    u, v = x - (PATCH_WIDTH + 1) / 2, y - (PATCH_HEIGHT + 1) / 2
    if not (0 <= u < shape[1] - _STRIDE and 0 <= v < shape[0] - PATCH_HEIGHT - 2):
        _sample_warped_patch(image, shape, x, y, (1.0, 0.0, 0.0, 1.0), patch)
        return
    rows = allocate_stack_buffer(np.float32)
    fraction_x, fraction_y = np.float32(u - int(u)), np.float32(v - int(v))
    for i in range(PATCH_HEIGHT + 3):
        start = np.uint64((int(v) + i) * shape[1] + int(u))
        for j in range(_STRIDE):
            left = image[start + np.uint64(j)]
            rows[i * _STRIDE + j] = left + fraction_x * (image[start + np.uint64(j + 1)] - left)
    for k in range(_BUFFER_SIZE):
        patch[k] = rows[k] + fraction_y * (rows[k + _STRIDE] - rows[k])


@compile_kernel
def _build_template(patch: Array, template: Array, gradient_x: Array, gradient_y: Array) -> tuple[float, ...]:
    """Fill the zero-mean template and its zero-mean gradients; return its energy and the Hessian's xx, xy and yy."""
    total = total_x = total_y = energy = xx = xy = yy = np.float32(0)
    for k in range(_INTERIOR_SIZE):
        gradient_x[k] = (patch[k + _STRIDE + 1] - patch[k + _STRIDE - 1]) * np.float32(0.5)
        gradient_y[k] = (patch[k + 2 * _STRIDE] - patch[k]) * np.float32(0.5)
        total += patch[k + _STRIDE] * _INTERIOR_MASK[k]
        total_x += gradient_x[k] * _INTERIOR_MASK[k]
        total_y += gradient_y[k] * _INTERIOR_MASK[k]
    inverse_area = np.float32(1 / PATCH_AREA)
    for k in range(_INTERIOR_SIZE):
        value = (patch[k + _STRIDE] - total * inverse_area) * _INTERIOR_MASK[k]
        dx = (gradient_x[k] - total_x * inverse_area) * _INTERIOR_MASK[k]
        dy = (gradient_y[k] - total_y * inverse_area) * _INTERIOR_MASK[k]
        template[k], gradient_x[k], gradient_y[k] = value, dx, dy
        energy += value * value
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    return float(energy) + 1e-3, float(xx), float(xy), float(yy)


@compile_kernel
def _correlate_patch(patch: Array, template: Array, gradient_x: Array, gradient_y: Array) -> tuple[float, ...]:
    """Return the patch's zero-mean energy, and its inner products with the template and the two gradients."""
    total = total_squared = product = product_x = product_y = np.float32(0)
    offset = patch[PATCH_HEIGHT // 2 * _STRIDE + PATCH_WIDTH // 2]  # avoids cancellation in float32
    for k in range(_INTERIOR_SIZE):
        value = (patch[k + _STRIDE] - offset) * _INTERIOR_MASK[k]
        total += value
        total_squared += value * value
        product += value * template[k]
        product_x, product_y = product_x + value * gradient_x[k], product_y + value * gradient_y[k]
    energy = max(float(total_squared - total * total / PATCH_AREA), 1e-3)
    return energy, float(product), float(product_x), float(product_y)


@compile_kernel
def _compute_cross_hessian(patch: Array, gradient_x: Array, gradient_y: Array) -> tuple[float, float, float]:
    """Return xx, xy and yy of the patch's gradients times the template's, in which independent noise cancels."""
    xx = xy = yy = np.float32(0)
    for k in range(_INTERIOR_SIZE):
        dx, dy = patch[k + _STRIDE + 1] - patch[k + _STRIDE - 1], patch[k + 2 * _STRIDE] - patch[k]
        xx += dx * gradient_x[k]
        xy = xy + dx * gradient_y[k] + dy * gradient_x[k]
        yy += dy * gradient_y[k]
    return float(xx) / 2, float(xy) / 4, float(yy) / 2


@compile_kernel
def _align_patch(
    source: Array,
    target: Array,
    shape: Shape,
    level: int,
    queries: PatchQueries,
    n: int,
    config: TrackerConfig,
    result: Array,
) -> None:
    """Iterate on one level from the position in `result`, and fill the rest of `result`."""
    patch, template = allocate_stack_buffer(np.float32), allocate_stack_buffer(np.float32)
    gradient_x, gradient_y = allocate_stack_buffer(np.float32), allocate_stack_buffer(np.float32)
    scale = 1 / (1 << level)
    tolerance_px = config.fine_tolerance_px if level == 0 else config.coarse_tolerance_px
    warp = queries.warps[n, 0, 0], queries.warps[n, 0, 1], queries.warps[n, 1, 0], queries.warps[n, 1, 1]
    source_x, source_y = queries.source_pixels[n, 0] * scale, queries.source_pixels[n, 1] * scale
    _sample_warped_patch(source, shape, source_x, source_y, warp, patch)
    template_energy, xx, xy, yy = _build_template(patch, template, gradient_x, gradient_y)
    _, _, template_x, template_y = _correlate_patch(patch, template, gradient_x, gradient_y)
    damping = config.relative_damping * (xx + yy) + config.absolute_damping
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    x, y = result[_X] * scale, result[_Y] * scale
    variance = 1.0
    correlation = 0.0
    for _ in range(config.max_iterations):
        _sample_patch(target, shape, x, y, patch)
        energy, product, product_x, product_y = _correlate_patch(patch, template, gradient_x, gradient_y)
        gain = math.sqrt(template_energy / energy)
        correlation = product / math.sqrt(template_energy * energy)
        variance = 2 * template_energy * (1 - correlation) / PATCH_AREA + config.min_residual_variance * scale**2
        variance /= gain
        error_x, error_y = template_x - gain * product_x, template_y - gain * product_y
        dx, dy = (yy * error_x - xy * error_y) / determinant, (xx * error_y - xy * error_x) / determinant
        update_norm = math.sqrt(dx * dx + dy * dy)
        divisor = max(update_norm / config.max_update_px, 1.0)
        x, y = x + dx / divisor, y + dy / divisor
        if update_norm < tolerance_px or dx * error_x + dy * error_y < config.min_update_chi2 * variance:
            break
    result[_CORRELATION] = correlation
    if correlation > config.min_coarse_correlation:
        hessian = _compute_cross_hessian(patch, gradient_x, gradient_y)
        result[_X], result[_Y] = x / scale, y / scale
        for k in range(3):
            result[_XX + k] = hessian[k] * scale**2 / variance


@compile_kernel
def _fuse_positions(
    x: float, y: float, first: Symmetric, other_x: float, other_y: float, second: Symmetric
) -> tuple[float, float, float]:
    """Return the information-weighted mean of two positions, and the chi2 of their difference."""
    xx, xy, yy = first[0] + second[0], first[1] + second[1], first[2] + second[2]
    dx, dy = other_x - x, other_y - y
    weighted_x, weighted_y = second[0] * dx + second[1] * dy, second[1] * dx + second[2] * dy
    determinant = xx * yy - xy * xy
    step_x, step_y = (
        (yy * weighted_x - xy * weighted_y) / determinant,
        (xx * weighted_y - xy * weighted_x) / determinant,
    )
    return x + step_x, y + step_y, weighted_x * (dx - step_x) + weighted_y * (dy - step_y)


@compile_kernel
def _track_patches(
    source: Pyramid,
    target: Pyramid,
    shapes: tuple[Shape, ...],
    queries: PatchQueries,
    config: TrackerConfig,
    noise: MatchNoiseConfig,
    tracked: TrackedPatches,
    results: Array,
) -> None:
    for n in range(len(queries.source_pixels)):
        start_level = queries.start_levels[n]
        if start_level == SKIP_LEVEL:
            continue
        x, y = queries.predicted_pixels[n, 0], queries.predicted_pixels[n, 1]
        information = 0.0, 0.0, 0.0
        # Descend from `start_level` to level 0; then ascend again, aligning only the levels above `start_level`.
        for signed_level in range(-start_level, queries.max_levels[n] + 1):
            level = abs(signed_level)
            result = results[level]
            if signed_level <= 0 or level > start_level:
                result[_X], result[_Y] = x, y
                _align_patch(source[level], target[level], shapes[level], level, queries, n, config, result)
            if signed_level < 0:
                x, y = result[_X], result[_Y]
            if signed_level < 0 or not result[_CORRELATION] > config.min_correlation:
                continue
            flow_x, flow_y = result[_X] - queries.source_pixels[n, 0], result[_Y] - queries.source_pixels[n, 1]
            raw_information = result[_XX], result[_XY], result[_YY]
            added = compute_match_information(raw_information, flow_x**2 + flow_y**2, level, noise)
            fused_x, fused_y, chi2 = _fuse_positions(x, y, information, result[_X], result[_Y], added)
            if chi2 > config.max_level_chi2:
                break
            x, y = fused_x, fused_y
            information = information[0] + added[0], information[1] + added[1], information[2] + added[2]
            tracked.levels[n] = level
            if compute_eigenvalues(information)[1] * config.sufficient_sigma_px**2 > 1:
                break
        if tracked.levels[n] != SKIP_LEVEL:
            tracked.pixels[n, 0], tracked.pixels[n, 1] = x, y
            fill_square_root(information, tracked.whitening[n])
