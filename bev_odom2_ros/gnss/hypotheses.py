"""The hypotheses of the multiple-model filter: every odometry error model paired with every receiver error model.

The error of wheel odometry is up to 100 times that of a camera, receiver errors are white or time-correlated, and
neither sensor reports which applies. Faults are hypotheses too: invalid odometry, and multipath drift.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class OdometryModel:
    """The gains multiply the noise of this package's odometry on KITTI."""

    prior_weight: float
    position_variance_gain: float = 1.0
    yaw_sigma_gain: float = 1.0
    bias_sigma_gain: float = 1.0
    acceleration_density: float = 2.0  # m^2/s^3, of the constant-velocity model that replaces missing odometry
    onset_velocity_sigma: float = 0.0  # m/s, of the velocity error when a fault begins
    dwell_time_s: float = 1e5  # mean time until the model is drawn again from the prior weights
    is_valid: bool = True  # False: the odometry is stuck or wrong, and is ignored


@dataclass(frozen=True)
class ReceiverModel:
    """The standard deviations are multiples of the one that the fix reports."""

    prior_weight: float
    white_sigma: float
    bias_sigma: float  # of a Gauss-Markov bias
    slow_bias_sigma: float = 0.0  # too slow for odometry to observe: a consider parameter of the output covariance
    has_drift: bool = False  # a multipath episode: an offset that starts at 0, ramps, and may end abruptly
    dwell_time_s: float = 300.0


ODOMETRY_MODELS = (
    OdometryModel(1.0),
    OdometryModel(0.05, 3, 3, 3),
    OdometryModel(0.01, 1, 1, 30),
    OdometryModel(0.4, 20, 20, 100),
    OdometryModel(0.002, 200, 6, 10),
    OdometryModel(3e-5, 6, onset_velocity_sigma=3.0, dwell_time_s=10.0, is_valid=False),
    OdometryModel(2e-4, 6, acceleration_density=0.02, onset_velocity_sigma=0.5, dwell_time_s=10.0, is_valid=False),
)
RECEIVER_MODELS = (
    ReceiverModel(1.0, 1.0, 0.0),
    ReceiverModel(1.0, 0.4, 1.0),
    ReceiverModel(1.0, 0.08, 1.0, slow_bias_sigma=1.5),
    ReceiverModel(0.1, 3.0, 0.0),
    ReceiverModel(0.06, 1.0, 0.0, has_drift=True, dwell_time_s=20.0),
    ReceiverModel(0.06, 0.08, 1.0, slow_bias_sigma=1.5, has_drift=True, dwell_time_s=20.0),
)


def _compute_rate_matrix(prior_weights: list[float], dwell_times_s: list[float]) -> Array:
    """Return the off-diagonal transition rates (from, to) of a reversible Markov chain, per second."""
    prior = np.array(prior_weights) / sum(prior_weights)
    shorter_dwell_s = np.minimum.outer(dwell_times_s, dwell_times_s)
    return np.asarray(prior / shorter_dwell_s * (1 - np.eye(len(prior))))


_ODOMETRY_RATES = _compute_rate_matrix(
    [model.prior_weight for model in ODOMETRY_MODELS], [model.dwell_time_s for model in ODOMETRY_MODELS]
)
_RECEIVER_RATES = _compute_rate_matrix(
    [model.prior_weight for model in RECEIVER_MODELS], [model.dwell_time_s for model in RECEIVER_MODELS]
)
_PAIRS = tuple(product(ODOMETRY_MODELS, RECEIVER_MODELS))

# One entry per hypothesis.
HYPOTHESIS_COUNT = len(_PAIRS)
PRIOR_WEIGHTS = np.array([odometry.prior_weight * receiver.prior_weight for odometry, receiver in _PAIRS])
POSITION_VARIANCE_GAINS = np.array([odometry.position_variance_gain for odometry, _ in _PAIRS])
YAW_SIGMA_GAINS = np.array([odometry.yaw_sigma_gain for odometry, _ in _PAIRS])
BIAS_SIGMA_GAINS = np.array([odometry.bias_sigma_gain for odometry, _ in _PAIRS])
ACCELERATION_DENSITIES = np.array([odometry.acceleration_density for odometry, _ in _PAIRS])
ONSET_VELOCITY_SIGMAS = np.array([odometry.onset_velocity_sigma for odometry, _ in _PAIRS])
IS_ODOMETRY_VALID = np.array([odometry.is_valid for odometry, _ in _PAIRS])
WHITE_SIGMAS = np.array([receiver.white_sigma for _, receiver in _PAIRS])
BIAS_SIGMAS = np.array([receiver.bias_sigma for _, receiver in _PAIRS])
SLOW_BIAS_SIGMAS = np.array([receiver.slow_bias_sigma for _, receiver in _PAIRS])
HAS_DRIFT = np.array([receiver.has_drift for _, receiver in _PAIRS])

# Transition rates (from, to), per second.
ODOMETRY_TRANSITION_RATES = np.kron(_ODOMETRY_RATES, np.eye(len(RECEIVER_MODELS)))
TRANSITION_RATES = ODOMETRY_TRANSITION_RATES + np.kron(np.eye(len(ODOMETRY_MODELS)), _RECEIVER_RATES)
