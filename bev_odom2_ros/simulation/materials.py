"""The material table of the ray caster: one row per surface, with three multiplicative texture layers."""

import numpy as np

from bev_odom2_ros.simulation import textures
from bev_odom2_ros.utils.arrays import Array

Interval = tuple[float, float]

# Columns. The ground's GLOSS shares a column with a box's ALPHA_CUTOFF, the texel value below which it is transparent.
BRIGHTNESS = 0
GLOSS = ALPHA_CUTOFF = 1
MAIN_LAYER, DETAIL_LAYER, SHADING_LAYER = LAYERS = (2, 5, 8)
# Offsets from a layer's first column: the index into the texture bank, texels per metre, and contrast.
TEXTURE, DENSITY, CONTRAST = 0, 1, 2
CONTRAST_COLUMNS = [layer + CONTRAST for layer in LAYERS]

OPAQUE = -1000.0  # an ALPHA_CUTOFF below every texel


def sample_log_uniform(rng: np.random.Generator, interval: Interval, count: int | None = None) -> Array:
    return np.asarray(np.exp(rng.uniform(np.log(interval[0]), np.log(interval[1]), count)))


def sample_materials(
    rng: np.random.Generator, count: int, families: tuple[int, ...], texel_m: Interval, contrast: Interval
) -> Array:
    """Return `count` opaque materials whose main layer is from `families`, with log-uniform texel size and contrast."""
    main_density = 1 / sample_log_uniform(rng, texel_m, count)
    main_contrast = sample_log_uniform(rng, contrast, count)
    brightness = sample_log_uniform(rng, (0.08, 0.9), count)
    main_layer = [textures.sample_indices(rng, rng.choice(families, count), count), main_density, main_contrast]
    detail_layer = [
        textures.sample_indices(rng, textures.NOISE, count),
        main_density * rng.uniform(1.3, 4, count),
        main_contrast * rng.uniform(0.1, 0.7, count),
    ]
    shading_layer = [
        textures.sample_indices(rng, rng.integers(textures.NOISE, textures.PATCHES + 1, size=count), count),
        main_density * rng.uniform(0.1, 0.5, count),
        rng.uniform(0.03, 0.55, count) * (rng.random(count) < 0.5),
    ]
    return np.stack([brightness, np.full(count, OPAQUE), *main_layer, *detail_layer, *shading_layer], axis=-1)
