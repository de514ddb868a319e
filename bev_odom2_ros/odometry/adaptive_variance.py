"""Innovation-based estimation of a noise variance."""

import numpy as np

from bev_odom2_ros.utils.arrays import Array

_MAX_CHI2 = 9.0


class AdaptiveVariance:
    """An exponential moving average that rises at once to keep the latest innovation within 3 sigma."""

    def __init__(self, initial: Array, minimum: Array | float, rate: float) -> None:
        self.value = initial
        self._minimum = minimum
        self._rate = rate

    def add_sample(self, squared_innovation: Array) -> None:
        average = self.value + self._rate * (squared_innovation - self.value)
        self.value = np.maximum(np.maximum(average, squared_innovation / _MAX_CHI2), self._minimum)
