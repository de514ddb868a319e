"""Removes the bands that flickering lights leave under a rolling shutter: a gain that is periodic in the row."""

import numpy as np

from bev_odom2_ros.odometry.frontend.config import FlickerConfig
from bev_odom2_ros.utils.arrays import Array

_FFT_SIZE = 4096


def estimate_row_gains(image: Array, config: FlickerConfig) -> Array | None:
    """Return the gain (rows, 1) of the bands in `image`, or None if it has none.

    The median over columns of the vertical log gradient suppresses the scene. Bands are a peak in its spectrum,
    whose harmonics are then fitted by least squares. Perspective spreads the spectrum of a periodic floor.
    """
    row_count = len(image)
    columns = image[:, :: image.shape[1] // config.column_count]
    gradients = np.sort(np.diff(np.log(columns + np.float32(config.black_level)), axis=0), axis=1)
    quartile = gradients.shape[1] // 4
    profile = gradients[:, quartile:-quartile].mean(axis=1)
    profile -= profile.mean()
    power = np.abs(np.fft.rfft(profile, _FFT_SIZE)) ** 2
    lowest_bin = int(config.min_period_count * _FFT_SIZE / row_count)
    peak_bin = lowest_bin + int(power[lowest_bin : _FFT_SIZE // config.min_period_rows].argmax())
    if 2 * power[peak_bin] / row_count <= config.min_variance_fraction * float(profile @ profile):
        return None
    frequencies = 2 * np.pi * peak_bin / _FFT_SIZE * np.arange(1, config.harmonic_count + 1)
    phases = np.outer(np.arange(row_count), frequencies[frequencies < np.pi])
    basis = np.hstack([np.sin(phases), np.cos(phases)])
    log_gains = basis @ np.linalg.lstsq(np.diff(basis, axis=0), profile, rcond=None)[0]
    return np.exp(log_gains[:, None], dtype=np.float32) if log_gains.std() > config.min_amplitude else None
