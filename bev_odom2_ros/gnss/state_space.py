"""The state vector, and the process, measurement and output models with their Jacobians.

Planar vectors are complex numbers. Heading and odometry scale are one complex state, z = scale * exp(i yaw), so the
models are linear in it and an unknown heading is a Gaussian prior around 0. Every function takes the states of all
hypotheses, (hypothesis_count, STATE_SIZE).
"""

import math
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.gnss import hypotheses
from bev_odom2_ros.gnss.odometry_buffer import OdometryIncrement
from bev_odom2_ros.utils.arrays import Array

POSITION = slice(0, 2)  # p, in metres: the base in the map, at the time that the receiver would stamp as the present
HEADING = slice(2, 4)  # z
VELOCITY = slice(4, 6)  # v, in m/s in the map
RECEIVER_BIAS = slice(6, 8)  # b; this and the next two are in standard deviations of the fix
DRIFT = slice(8, 10)  # m
DRIFT_RATE = slice(10, 12)
YAW_BIASES = slice(12, 15)  # odometry yaw error per metre, per second of motion, and per radian
TIME_OFFSET = 15  # tau, in seconds: a fix with stamp t was measured at odometry time t + tau
STATE_SIZE = 16
DIAGONAL = np.arange(STATE_SIZE)
IDENTITY_2D = np.eye(2)
ADJUGATE_SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])

# Odometry noise at a gain of 1.
POSITION_VARIANCE_PER_M, POSITION_VARIANCE_PER_S, SCALE_VARIANCE_PER_M = 1e-3, 1e-6, 1e-7
YAW_VARIANCE_PER_M, YAW_VARIANCE_PER_RAD = 1.2e-7, 2e-5
YAW_BIAS_VARIANCES = (hypotheses.BIAS_SIGMA_GAINS[:, None] * [2e-5, 1e-4, 2e-3]) ** 2
YAW_BIAS_CORRELATION_LENGTH_M = 2000.0
MIN_MOVING_SPEED = 0.05  # m/s; odometry does not drift at a standstill

UNKNOWN_HEADING_VARIANCE = 0.5  # per axis of z, for a uniform yaw and a scale of 1
INVALID_HEADING_CORRELATION_TIME_S = 10.0  # z decays to unknown while the odometry is invalid
RECEIVER_BIAS_CORRELATION_TIME_S, DRIFT_CORRELATION_TIME_S = 30.0, 60.0
DRIFT_RATE_SIGMA = 0.4  # standard deviations of the fix per second


@dataclass(frozen=True)
class FixObservation:
    """A fix, related to the filter's present time. Body-frame vectors are in the present base axes."""

    position: complex  # east + i north
    sigma_m: float
    age_s: float
    base_offset: complex  # the base at the fix's stamp, according to the odometry
    lever_arm: complex  # from the base to the antenna at the fix's stamp
    is_odometry_measured: bool


def get_complex(states: Array, block: slice) -> Array:
    """Return a writable complex view (hypothesis_count,) of a two-element block."""
    return states.view(complex)[:, block.start // 2]


def _set_product_jacobian(jacobians: Array, rows: slice, columns: slice, factor: Array | complex) -> None:
    """Write the 2 x 2 derivative of a multiplication by the complex `factor`."""
    block = jacobians[:, rows, columns]
    block[:, 0, 0] = block[:, 1, 1] = factor.real
    block[:, 1, 0] = factor.imag
    block[:, 0, 1] = -factor.imag


def _split_complex(values: Array) -> Array:
    return values[:, None].view(float)


def _compute_yaw_variances(increment: OdometryIncrement) -> Array:
    nominal = YAW_VARIANCE_PER_M * abs(increment.translation) + YAW_VARIANCE_PER_RAD * abs(increment.delta_yaw)
    return np.asarray(hypotheses.YAW_SIGMA_GAINS**2 * nominal + increment.excess_yaw_variance)


def _compute_heading_decay(increment: OdometryIncrement) -> Array:
    decay = math.exp(-increment.duration_s / INVALID_HEADING_CORRELATION_TIME_S)
    return np.where(hypotheses.IS_ODOMETRY_VALID, 1.0, decay)


def propagate_states(states: Array, increment: OdometryIncrement) -> tuple[Array, Array]:
    """Return the predicted states and the Jacobians.

    With valid odometry (translation d, velocity u):  p += z (d + tau delta_u),  v = z u.  Otherwise:  p += v dt.
    In both cases z rotates by the bias-corrected yaw increment. b, m and m's rate are Gauss-Markov processes.
    """
    duration_s, distance_m = increment.duration_s, abs(increment.translation)
    uses_odometry = hypotheses.IS_ODOMETRY_VALID & increment.is_measured
    heading = get_complex(states, HEADING)
    velocity_change = np.where(uses_odometry, increment.velocity_change, 0j)
    displacement = np.where(uses_odometry, increment.translation, 0j) + states[:, TIME_OFFSET] * velocity_change
    bias_inputs = np.array([distance_m, min(duration_s, distance_m / MIN_MOVING_SPEED), increment.delta_yaw])
    delta_yaw = increment.delta_yaw + states[:, YAW_BIASES] @ bias_inputs
    # E[exp(i noise)] = exp(-variance / 2) for Gaussian yaw noise.
    rotation = _compute_heading_decay(increment) * np.exp(1j * delta_yaw - _compute_yaw_variances(increment) / 2)

    jacobians = np.zeros((len(states), STATE_SIZE, STATE_SIZE))
    diagonal = np.ones_like(states)
    diagonal[:, VELOCITY] = ~uses_odometry[:, None]
    diagonal[:, RECEIVER_BIAS] = math.exp(-duration_s / RECEIVER_BIAS_CORRELATION_TIME_S)
    diagonal[:, DRIFT] = diagonal[:, DRIFT_RATE] = math.exp(-duration_s / DRIFT_CORRELATION_TIME_S)
    jacobians[:, DIAGONAL, DIAGONAL] = diagonal
    _set_product_jacobian(jacobians, POSITION, HEADING, displacement)
    _set_product_jacobian(jacobians, POSITION, VELOCITY, np.where(uses_odometry, 0.0, duration_s))
    _set_product_jacobian(jacobians, HEADING, HEADING, rotation)
    _set_product_jacobian(jacobians, VELOCITY, HEADING, np.where(uses_odometry, increment.velocity, 0j))
    _set_product_jacobian(jacobians, DRIFT, DRIFT_RATE, np.where(hypotheses.HAS_DRIFT, duration_s, 0.0))
    # The model is linear in the states above; tau and the yaw biases act through its coefficients.
    predicted = (jacobians @ states[..., None])[..., 0]
    jacobians[:, POSITION, TIME_OFFSET] = _split_complex(heading * velocity_change)
    jacobians[:, HEADING, YAW_BIASES] = _split_complex(1j * heading * rotation)[..., None] * bias_inputs
    return predicted, jacobians


def compute_heading_noise(moments: Array, yaw_variances: Array | float, scale_variances: Array | float) -> Array:
    """Return the exact covariance that a random rotation and scaling add to z, from `moments` = E[z z^T]."""
    retained = np.exp(-np.reshape(yaw_variances, (-1, 1, 1)))
    radial = (1 - retained) ** 2 / 2 + np.reshape(scale_variances, (-1, 1, 1))
    tangential = (1 - retained**2) / 2
    rotated_moments = moments[:, ::-1, ::-1] * ADJUGATE_SIGNS
    return np.asarray(radial * moments + tangential * rotated_moments)


def compute_process_noise(states: Array, covariances: Array, increment: OdometryIncrement) -> Array:
    """Return the process noise covariances of one increment, from the states before it."""
    duration_s, distance_m = increment.duration_s, abs(increment.translation)
    uses_odometry = hypotheses.IS_ODOMETRY_VALID & increment.is_measured
    density = np.where(uses_odometry, 0.0, hypotheses.ACCELERATION_DENSITIES)
    path_length_m = np.where(uses_odometry, distance_m, np.abs(get_complex(states, VELOCITY)) * duration_s)
    position_variances = (
        hypotheses.POSITION_VARIANCE_GAINS * POSITION_VARIANCE_PER_M * path_length_m
        + (POSITION_VARIANCE_PER_S * duration_s + increment.excess_position_variance)
        + density * (duration_s**3 / 3)
    )
    diagonal = np.zeros_like(states)
    diagonal[:, POSITION] = position_variances[:, None]
    diagonal[:, VELOCITY] = density[:, None] * duration_s
    diagonal[:, HEADING] = UNKNOWN_HEADING_VARIANCE * (1 - _compute_heading_decay(increment)[:, None] ** 2)
    diagonal[:, RECEIVER_BIAS] = -math.expm1(-2 * duration_s / RECEIVER_BIAS_CORRELATION_TIME_S)
    diagonal[:, DRIFT_RATE] = -math.expm1(-2 * duration_s / DRIFT_CORRELATION_TIME_S) * DRIFT_RATE_SIGMA**2
    diagonal[:, YAW_BIASES] = YAW_BIAS_VARIANCES * (distance_m / YAW_BIAS_CORRELATION_LENGTH_M)
    noise = np.zeros_like(covariances)
    noise[:, DIAGONAL, DIAGONAL] = diagonal
    noise[:, POSITION, VELOCITY] = noise[:, VELOCITY, POSITION] = density[:, None, None] * (
        duration_s**2 / 2 * IDENTITY_2D
    )

    heading = _split_complex(get_complex(states, HEADING) * np.exp(1j * increment.delta_yaw))
    moments = covariances[:, HEADING, HEADING] + heading[:, :, None] * heading[:, None, :]
    scale_variances = hypotheses.YAW_SIGMA_GAINS * (SCALE_VARIANCE_PER_M * distance_m)
    noise[:, HEADING, HEADING] += compute_heading_noise(moments, _compute_yaw_variances(increment), scale_variances)
    return noise


def build_measurement_matrices(observation: FixObservation) -> Array:
    """Return H (hypothesis_count, 2, STATE_SIZE) of the linear model  fix = p + z arm + sigma (b + m) + white noise.

    A late fix is related to the present through the odometry if that is valid, and through -v age otherwise.
    """
    uses_odometry = hypotheses.IS_ODOMETRY_VALID & observation.is_odometry_measured
    matrices = np.zeros((hypotheses.HYPOTHESIS_COUNT, 2, STATE_SIZE))
    for block, factor in (
        (POSITION, 1 + 0j),
        (HEADING, observation.lever_arm + np.where(uses_odometry, observation.base_offset, 0j)),
        (VELOCITY, np.where(uses_odometry, 0.0, -observation.age_s)),
        (RECEIVER_BIAS, hypotheses.BIAS_SIGMAS * observation.sigma_m),
        (DRIFT, hypotheses.HAS_DRIFT * observation.sigma_m),
    ):
        _set_product_jacobian(matrices, slice(0, 2), block, factor)
    return matrices


def build_velocity_constraint(body_velocity: complex) -> Array:
    """Return H of the pseudo-measurement  0 = v - z u  for the hypotheses with valid odometry, and 0 for the others."""
    matrices = np.zeros((hypotheses.HYPOTHESIS_COUNT, 2, STATE_SIZE))
    _set_product_jacobian(matrices, slice(0, 2), VELOCITY, hypotheses.IS_ODOMETRY_VALID + 0j)
    _set_product_jacobian(matrices, slice(0, 2), HEADING, hypotheses.IS_ODOMETRY_VALID * -body_velocity)
    return matrices


def compute_pose(state: Array, covariance: Array) -> tuple[Array, Array]:
    """Return (x, y, yaw) at odometry time, p - tau v and arg z, and its Jacobian (3, STATE_SIZE), for one state.

    The yaw row is limited so that the variance does not exceed that of a uniform angle.
    """
    yaw = math.atan2(*state[HEADING][::-1])
    tangent = np.array([-math.sin(yaw), math.cos(yaw)])
    min_radius = math.sqrt(tangent @ covariance[HEADING, HEADING] @ tangent * 3) / math.pi
    jacobian = np.zeros((3, STATE_SIZE))
    jacobian[:2, POSITION] = IDENTITY_2D
    jacobian[:2, VELOCITY] = -state[TIME_OFFSET] * IDENTITY_2D
    jacobian[:2, TIME_OFFSET] = -state[VELOCITY]
    jacobian[2, HEADING] = tangent / max(math.hypot(*state[HEADING]), min_radius)
    return np.append(state[POSITION] - state[TIME_OFFSET] * state[VELOCITY], yaw), jacobian
