"""Texture banks: tileable procedural textures with mipmaps, in four families."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import cv2
import numpy as np

from bev_odom2_ros.utils.arrays import Array

SIZE = 256
LEVEL_COUNT = 9
LEVEL_OFFSETS = np.cumsum([0] + [(SIZE >> level) ** 2 for level in range(LEVEL_COUNT - 1)])
TEXEL_SIGMA = 40
TEXTURES_PER_FAMILY = 12

NOISE, PATCHES, SHAPES, TILES = ALL_FAMILIES = (0, 1, 2, 3)
NATURAL_FAMILIES = (NOISE, SHAPES)
ARTIFICIAL_FAMILIES = (SHAPES, TILES, TILES)

TextureGenerator = Callable[[np.random.Generator], Array]


def sample_indices(rng: np.random.Generator, family: Array | int, count: int) -> Array:
    """Return the bank indices of `count` random members of `family`."""
    return np.asarray(family * TEXTURES_PER_FAMILY + rng.integers(TEXTURES_PER_FAMILY, size=count))


def generate_fractal_noise(rng: np.random.Generator, exponent: float, anisotropy: float = 1.0) -> Array:
    """Return 1 / f^`exponent` noise of zero mean and unit variance."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None] * anisotropy, np.fft.rfftfreq(SIZE))
    spectrum = np.fft.rfft2(rng.normal(size=(SIZE, SIZE))) / (frequency + 2 / SIZE) ** exponent
    image = np.fft.irfft2(spectrum)
    return np.asarray((image - image.mean()) / image.std())


def _generate_noise(rng: np.random.Generator) -> Array:
    """Asphalt, carpet and plaster; when anisotropic, wood and tyre marks."""
    return generate_fractal_noise(rng, rng.uniform(0.5, 1.5), rng.choice([1, 1, 1, 5]))


def _generate_patches(rng: np.random.Generator) -> Array:
    """Thresholded noise: shadows, snow and road repairs."""
    return np.asarray(np.tanh((generate_fractal_noise(rng, rng.uniform(1.4, 2.2)) - rng.uniform(0, 0.8)) * 6))


def _generate_shapes(rng: np.random.Generator) -> Array:
    """The dead leaves model, overlapping shapes with power-law sizes: foliage, gravel, shelves and posters."""
    canvas = np.full((2 * SIZE, 2 * SIZE), 128, np.uint8)
    is_rectangular = rng.random() < 0.5
    shape_count = int(rng.choice([60, 400, 1500]))
    for radius in np.minimum(2 / np.sqrt(rng.random(shape_count)), 60):
        x, y = rng.integers(SIZE, size=2).tolist()
        half_width, half_height = (radius * rng.uniform(0.7, 2.5, 2)).astype(int).tolist()
        intensity = (int(rng.integers(256)),)
        angle_deg = rng.uniform(0, 180)
        for u, v in ((x, y), (x + SIZE, y), (x, y + SIZE), (x + SIZE, y + SIZE)):
            if is_rectangular:
                cv2.rectangle(
                    canvas, (u - half_width, v - half_height), (u + half_width, v + half_height), intensity, -1
                )
            else:
                cv2.ellipse(canvas, (u, v), (half_width, half_height), angle_deg, 0, 360, intensity, -1)
    return canvas[SIZE // 2 : -SIZE // 2, SIZE // 2 : -SIZE // 2].astype(float)


def _generate_tiles(rng: np.random.Generator) -> Array:
    """A grid of tiles with random intensities: paving, planks, bricks and windows."""
    height, width = rng.choice([16, 32, 64, 128], 2)
    rows, columns = np.mgrid[:SIZE, :SIZE]
    columns = (columns + rng.integers(2) * (rows // height % 2) * width // 2) % SIZE
    joint_fraction = rng.choice([0.06, 0.12, 0.5])
    is_joint = (rows % height < joint_fraction * height) | (columns % width < joint_fraction * width)
    intensities = rng.normal(size=(SIZE, SIZE))[rows // height, columns // width]
    return np.asarray(np.where(is_joint, rng.choice([-2, 2]), intensities * rng.uniform(0.1, 1)))


GENERATORS: dict[int, TextureGenerator] = {
    NOISE: _generate_noise,
    PATCHES: _generate_patches,
    SHAPES: _generate_shapes,
    TILES: _generate_tiles,
}


def _build_mipmaps(image: Array) -> Array:
    levels = [(image - image.mean()) / image.std() * TEXEL_SIGMA]
    kernel = np.array([1, 3, 3, 1]) / 8
    while len(levels) < LEVEL_COUNT:
        padded = np.pad(levels[-1], 2, mode="wrap")
        levels.append(cv2.sepFilter2D(padded, -1, kernel, kernel)[3:-2:2, 3:-2:2])
    return np.concatenate([level.ravel() for level in levels])


def pack_textures(images: Iterable[Array]) -> Array:
    """Return a bank (count, texels of all levels) as int8, each texture with mean 0 and deviation `TEXEL_SIGMA`."""
    return np.asarray(np.clip(np.round([_build_mipmaps(image) for image in images]), -127, 127).astype(np.int8))


@lru_cache(maxsize=2)
def create_texture_bank(seed: int) -> Array:
    rng = np.random.default_rng(seed)
    return pack_textures(GENERATORS[family](rng) for family in ALL_FAMILIES for _ in range(TEXTURES_PER_FAMILY))
