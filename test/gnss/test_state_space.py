"""The filter's Jacobians against numerical differentiation, and its noise moments against sampling."""

import cmath

import numpy as np
import pytest

from bev_odom2_ros.gnss import hypotheses, state_space
from bev_odom2_ros.gnss.filter_bank import compute_mixture_moments
from bev_odom2_ros.gnss.odometry_buffer import OdometryIncrement
from bev_odom2_ros.gnss.state_space import HEADING, POSITION, STATE_SIZE, FixObservation

from odometry_helpers import compute_numerical_jacobian

STATE = np.random.default_rng(0).normal(0, 0.5, STATE_SIZE)


def repeat_state(state):
    return np.tile(state, (hypotheses.HYPOTHESIS_COUNT, 1))


@pytest.mark.parametrize(
    "increment",
    [
        OdometryIncrement(0.1, 0.6 + 0.05j, 0.04, 6 + 0.7j, 0.2 + 0.3j, excess_yaw_variance=0.01),
        OdometryIncrement(0.5, excess_yaw_variance=0.05, is_measured=False),
    ],
    ids=["measured", "unmeasured"],
)
def test_process_jacobian_matches_finite_differences(increment):
    _, jacobians = state_space.propagate_states(repeat_state(STATE), increment)
    expected = compute_numerical_jacobian(
        lambda state: state_space.propagate_states(repeat_state(state), increment)[0], STATE
    )
    assert jacobians == pytest.approx(expected, abs=1e-7)


def test_process_model_composes_scaled_odometry():
    state = np.zeros(STATE_SIZE)
    state[POSITION] = 10, 20
    state[HEADING] = 0, 1.1
    predicted, _ = state_space.propagate_states(repeat_state(state), OdometryIncrement(0.1, 2 + 1j, 0.5))
    assert predicted[0, POSITION] == pytest.approx([10 - 1.1, 20 + 2.2])
    assert complex(*predicted[0, HEADING]) == pytest.approx(cmath.rect(1.1, np.pi / 2 + 0.5), abs=1e-4)


@pytest.mark.parametrize("is_measured", [True, False])
def test_measurement_matrix_matches_finite_differences(is_measured):
    observation = FixObservation(0j, 0.5, 0.3, -1.8 + 0.1j, -0.8 + 0.3j, is_measured)

    def predict_fixes(state):
        position, heading, velocity, bias, drift, *_ = state.view(complex)
        uses_odometry = hypotheses.IS_ODOMETRY_VALID & is_measured
        base = position + np.where(uses_odometry, heading * observation.base_offset, -velocity * observation.age_s)
        errors = observation.sigma_m * (hypotheses.BIAS_SIGMAS * bias + hypotheses.HAS_DRIFT * drift)
        antenna = base + heading * observation.lever_arm + errors
        return np.column_stack([antenna.real, antenna.imag])

    expected = compute_numerical_jacobian(predict_fixes, STATE)
    assert state_space.build_measurement_matrices(observation) == pytest.approx(expected, abs=1e-7)


def test_velocity_constraint_matches_finite_differences():
    def compute_residuals(state):
        _, heading, velocity, *_ = state.view(complex)
        residuals = hypotheses.IS_ODOMETRY_VALID * (velocity - heading * (2 + 0.3j))
        return np.column_stack([residuals.real, residuals.imag])

    expected = compute_numerical_jacobian(compute_residuals, STATE)
    assert state_space.build_velocity_constraint(2 + 0.3j) == pytest.approx(expected, abs=1e-7)


def test_pose_jacobian_matches_finite_differences():
    covariance = 1e-4 * np.eye(STATE_SIZE)
    _, jacobian = state_space.compute_pose(STATE, covariance)
    expected = compute_numerical_jacobian(lambda state: state_space.compute_pose(state, covariance)[0], STATE)
    assert jacobian == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("yaw_sigma", [0.1, 1.0, 5.0])
def test_heading_noise_matches_samples(yaw_sigma):
    heading = cmath.rect(1.1, 0.7)
    samples = heading * np.exp(1j * np.random.default_rng(0).normal(0, yaw_sigma, 100_000))
    moments = np.outer([heading.real, heading.imag], [heading.real, heading.imag])
    (covariance,) = state_space.compute_heading_noise(moments[None], yaw_sigma**2, 0.0)
    assert covariance == pytest.approx(np.cov(samples.real, samples.imag), abs=0.01 * np.trace(covariance))


def test_mixture_moments_span_components():
    means = np.array([[1e5, 0.0], [1e5 + 4, 0.0]])
    (mean,), (covariance,) = compute_mixture_moments(np.array([[0.75, 0.25]]), means, np.stack([np.eye(2)] * 2))
    assert mean == pytest.approx([1e5 + 1, 0])
    assert covariance == pytest.approx(np.diag([4.0, 1.0]), abs=1e-9)
