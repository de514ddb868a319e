"""An interacting multiple-model (IMM) extended Kalman filter over the hypotheses in `hypotheses`."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.gnss import hypotheses, state_space
from bev_odom2_ros.gnss.hypotheses import HYPOTHESIS_COUNT, IS_ODOMETRY_VALID
from bev_odom2_ros.gnss.odometry_buffer import OdometryIncrement
from bev_odom2_ros.gnss.state_space import (
    DIAGONAL,
    DRIFT,
    DRIFT_RATE,
    HEADING,
    IDENTITY_2D,
    POSITION,
    RECEIVER_BIAS,
    STATE_SIZE,
    TIME_OFFSET,
    VELOCITY,
    YAW_BIASES,
    FixObservation,
)
from bev_odom2_ros.utils.arrays import Array

SCALE_SIGMA = 0.15
TIME_OFFSET_SIGMA_S = 0.05
UNKNOWN_POSITION_SIGMAS = 100.0  # a diffuse prior, in standard deviations of the fix that follows
UNKNOWN_HEADING_MEAN = 0.05  # defines a yaw of 0 until motion makes z observable
MAX_DRIFT_SIGMAS = 18.0  # a drift hypothesis loses (|m| / this)^4 of log weight per second
UNKNOWN_VELOCITY_SIGMA = 10.0
VELOCITY_CONSTRAINT_SIGMA = 0.05  # m/s
GATE_SIGMAS = 4.5
MAX_MIXING_INTERVAL_S = 1.0
MIN_FAULT_PROBABILITY = 0.01  # less probable fault hypotheses are pruned from the output
GATE_NOISE_FLOOR = 0.5  # a receiver with smooth errors can still step by this fraction of its standard deviation

# Variance that a state gains when the odometry model changes.
_ENTRY_VARIANCES = np.zeros((HYPOTHESIS_COUNT, STATE_SIZE))
_ENTRY_VARIANCES[:, YAW_BIASES] = state_space.YAW_BIAS_VARIANCES
_ENTRY_VARIANCES[:, VELOCITY] = hypotheses.ONSET_VELOCITY_SIGMAS[:, None] ** 2


class _Measurement(NamedTuple):
    value: complex
    matrices: Array  # H, per hypothesis
    sigmas: Array  # of the white noise, per hypothesis


def _build_fix_measurement(observation: FixObservation) -> _Measurement:
    matrices = state_space.build_measurement_matrices(observation)
    return _Measurement(observation.position, matrices, hypotheses.WHITE_SIGMAS * observation.sigma_m)


def compute_mixture_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of one Gaussian mixture per row of `weights` (mixture_count, component_count)."""
    origin = weights[0] @ means  # second moments about a nearby point keep their precision
    offsets = means - origin
    moments = covariances + offsets[:, :, None] * offsets[:, None, :]
    mean = weights @ offsets
    mean_product = mean[:, :, None] * mean[:, None, :]
    return origin + mean, (weights @ moments.reshape(len(means), -1)).reshape(mean_product.shape) - mean_product


def _evaluate_gaussians(innovations: Array, covariances: Array) -> tuple[Array, Array, Array]:
    """Return the inverses of the 2 x 2 covariances, the log densities at the means, and the chi-squares."""
    determinants = covariances[:, 0, 0] * covariances[:, 1, 1] - covariances[:, 0, 1] ** 2
    inverses = covariances[:, ::-1, ::-1] * state_space.ADJUGATE_SIGNS / determinants[:, None, None]
    return inverses, -np.log(determinants) / 2, np.einsum("ni,nij,nj->n", innovations, inverses, innovations)


class FilterBank:
    """Starts with an unknown heading; the position is undefined until `reset_position`."""

    def __init__(self) -> None:
        variances = np.zeros((HYPOTHESIS_COUNT, STATE_SIZE))
        variances[:, HEADING] = state_space.UNKNOWN_HEADING_VARIANCE
        variances[:, TIME_OFFSET] = TIME_OFFSET_SIGMA_S**2
        self._states = np.zeros((HYPOTHESIS_COUNT, STATE_SIZE))
        self._states[:, HEADING] = UNKNOWN_HEADING_MEAN, 0.0
        self._covariances = (variances + _ENTRY_VARIANCES)[..., None] * np.eye(STATE_SIZE)
        self._weights = hypotheses.PRIOR_WEIGHTS / hypotheses.PRIOR_WEIGHTS.sum()
        self._body_velocity: complex | None = None  # of the odometry; None while it is silent

    @property
    def fault_probability(self) -> float:
        """The probability that the odometry is stuck or wrong."""
        return float(self._weights @ ~IS_ODOMETRY_VALID)

    @property
    def nominal_probability(self) -> float:
        """The probability that the odometry is valid and there is no multipath drift."""
        return float(self._weights @ (IS_ODOMETRY_VALID & ~hypotheses.HAS_DRIFT))

    @property
    def slow_bias_variance(self) -> float:
        """The variance of the receiver's unobservable bias, as a multiple of the reported variance."""
        return float(self._weights @ hypotheses.SLOW_BIAS_SIGMAS**2)

    @property
    def scale(self) -> float:
        """True distance over odometry distance; meaningful only while the heading is known."""
        return math.hypot(*self._weights @ self._states[:, HEADING])

    @property
    def yaw_biases(self) -> Array:
        """The corrections to the odometry's yaw per metre, per second of motion and per radian."""
        return np.asarray(self._weights @ self._states[:, YAW_BIASES])

    @property
    def time_offset_s(self) -> float:
        """The correction to the fixes' stamps."""
        return float(self._weights @ self._states[:, TIME_OFFSET])

    def _compute_moments(self) -> tuple[Array, Array]:
        weights = self._weights
        if self.fault_probability < MIN_FAULT_PROBABILITY:
            weights = weights * IS_ODOMETRY_VALID
        weights = weights / weights.sum()
        state = weights @ self._states
        offsets = self._states - state
        spread = (offsets.T * weights) @ offsets
        return state, spread + (weights @ self._covariances.reshape(HYPOTHESIS_COUNT, -1)).reshape(spread.shape)

    def compute_pose(self) -> tuple[Array, Array]:
        """Return (x, y, yaw) and its covariance, which spans the hypotheses."""
        state, covariance = self._compute_moments()
        pose, jacobian = state_space.compute_pose(state, covariance)
        return pose, jacobian @ covariance @ jacobian.T

    def compute_velocity(self) -> tuple[complex, float]:
        """Return the velocity in the map and its standard deviation per axis, in m/s."""
        state, covariance = self._compute_moments()
        return complex(*state[VELOCITY]), math.sqrt(np.trace(covariance[VELOCITY, VELOCITY]) / 2)

    def _reset_block(self, block: slice, mean: complex, covariance: Array, rows: Array | slice = slice(None)) -> None:
        self._states[rows, block] = mean.real, mean.imag
        self._covariances[rows, block, :] = 0
        self._covariances[rows, :, block] = 0
        self._covariances[rows, block, block] = covariance

    def reset_position(self, observation: FixObservation) -> None:
        """Initialise the position and the receiver's errors from one fix, and keep the odometry's calibration."""
        extent_m = observation.sigma_m + abs(observation.base_offset) + abs(observation.lever_arm)
        self._reset_block(POSITION, observation.position, (UNKNOWN_POSITION_SIGMAS * extent_m) ** 2 * IDENTITY_2D)
        self._reset_block(RECEIVER_BIAS, 0j, IDENTITY_2D)
        self._reset_drift(slice(None))
        self._correct_states(_build_fix_measurement(observation))

    def _reset_drift(self, rows: Array | slice) -> None:
        self._reset_block(DRIFT, 0j, np.zeros((2, 2)), rows)
        self._reset_block(DRIFT_RATE, 0j, state_space.DRIFT_RATE_SIGMA**2 * IDENTITY_2D, rows)

    def reset_heading(self, yaw: float, yaw_sigma: float, scale: float) -> None:
        heading = cmath.rect(scale, yaw)
        moments = np.outer([heading.real, heading.imag], [heading.real, heading.imag])
        covariance = state_space.compute_heading_noise(moments[None], yaw_sigma**2, SCALE_SIGMA**2)
        self._reset_block(HEADING, heading * math.exp(-(yaw_sigma**2) / 2), covariance)

    def raise_fault_probability(self, probability: float) -> None:
        """Move `probability` from every hypothesis with valid odometry to its counterparts with invalid odometry."""
        transitions = hypotheses.ODOMETRY_TRANSITION_RATES * np.outer(IS_ODOMETRY_VALID, ~IS_ODOMETRY_VALID)
        transitions *= probability / transitions.sum(axis=1).max()
        self._mix_hypotheses(transitions, transitions)
        self._covariances[~IS_ODOMETRY_VALID, VELOCITY, VELOCITY] += UNKNOWN_VELOCITY_SIGMA**2 * IDENTITY_2D

    def predict_motion(self, increment: OdometryIncrement) -> None:
        self._body_velocity = (
            increment.velocity * cmath.rect(1, -increment.delta_yaw) if increment.is_measured else None
        )
        noise = state_space.compute_process_noise(self._states, self._covariances, increment)
        self._states, jacobians = state_space.propagate_states(self._states, increment)
        self._covariances = jacobians @ self._covariances @ jacobians.transpose(0, 2, 1).copy() + noise

    def _compute_innovations(self, measurement: _Measurement) -> tuple[Array, Array, Array]:
        """Return the innovations, their covariances, and the state-innovation cross-covariances."""
        value, matrices, sigmas = measurement
        innovations = [value.real, value.imag] - (matrices @ self._states[..., None])[..., 0]
        cross_covariances = self._covariances @ matrices.transpose(0, 2, 1)
        noise = sigmas[:, None, None] ** 2 * IDENTITY_2D
        return innovations, matrices @ cross_covariances + noise, cross_covariances

    def evaluate_fix(self, observation: FixObservation) -> tuple[float, float]:
        """Return the mean innovation's norm in metres, and a Mahalanobis distance generalised to the mixture.

        The distance is sqrt(-2 log(density at the fix / peak density)), each density from its dominant component.
        """
        innovations, covariances, _ = self._compute_innovations(_build_fix_measurement(observation))
        covariances += (GATE_NOISE_FLOOR * observation.sigma_m) ** 2 * IDENTITY_2D
        _, log_peaks, chi2 = _evaluate_gaussians(innovations, covariances)
        log_peaks += np.log(self._weights)
        return math.hypot(*self._weights @ innovations), math.sqrt((chi2 + 2 * (log_peaks.max() - log_peaks)).min())

    def _correct_states(self, measurement: _Measurement) -> Array:
        """Apply the Kalman update to every hypothesis, and return the log likelihoods."""
        innovations, covariances, cross_covariances = self._compute_innovations(measurement)
        inverses, log_peaks, chi2 = _evaluate_gaussians(innovations, covariances)
        gains = cross_covariances @ inverses
        self._states += (gains @ innovations[..., None])[..., 0]
        corrected = self._covariances - gains @ cross_covariances.transpose(0, 2, 1)
        self._covariances = (corrected + corrected.transpose(0, 2, 1)) / 2
        return np.asarray(log_peaks - chi2 / 2)

    def fuse_fix(self, observation: FixObservation, period_s: float) -> None:
        """Update the states and the weights, then mix the hypotheses for the next `period_s`."""
        interval_s = min(period_s, MAX_MIXING_INTERVAL_S)
        log_weights = np.log(self._weights) + self._correct_states(_build_fix_measurement(observation))
        log_weights -= interval_s * (np.abs(state_space.get_complex(self._states, DRIFT)) / MAX_DRIFT_SIGMAS) ** 4
        weights = np.exp(np.maximum(log_weights - log_weights.max(), math.log(np.finfo(float).eps)))
        self._weights = weights / weights.sum()
        self._mix_hypotheses(
            hypotheses.TRANSITION_RATES * interval_s, hypotheses.ODOMETRY_TRANSITION_RATES * interval_s
        )
        if self._body_velocity is not None and self.fault_probability > MIN_FAULT_PROBABILITY:
            # A hypothesis that returns from a fault takes the z that maps the odometry's velocity onto the fixes'.
            matrices = state_space.build_velocity_constraint(self._body_velocity)
            self._correct_states(_Measurement(0j, matrices, np.full(HYPOTHESIS_COUNT, VELOCITY_CONSTRAINT_SIGMA)))

    def _mix_hypotheses(self, transitions: Array, odometry_transitions: Array) -> None:
        """Apply the IMM interaction step. The arguments are off-diagonal transition probabilities (from, to)."""
        joint = (transitions + np.diag(1 - transitions.sum(axis=1))).T * self._weights
        weights = joint.sum(axis=1)
        entering_fractions = self._weights @ odometry_transitions / weights
        self._states, self._covariances = compute_mixture_moments(
            joint / weights[:, None], self._states, self._covariances
        )
        self._covariances[:, DIAGONAL, DIAGONAL] += entering_fractions[:, None] * _ENTRY_VARIANCES
        self._reset_drift(~hypotheses.HAS_DRIFT)
        self._weights = weights
