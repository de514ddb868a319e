"""The spike-and-slab prior of the online calibrations: a stated value is either right, or wrong by any amount."""

import math


def compute_slab_probability(chi2: float, significance_chi2: float) -> float:
    """Return the probability that a stated value is wrong, given the `chi2` of its estimate's deviation."""
    return 1 / (1 + math.exp(significance_chi2 - chi2))
