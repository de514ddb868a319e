"""Selects among refined motion hypotheses by their posterior probability.

    p(h) ~ support(h)^k ((1 - r) exp(-chi2(h) / 2) + r^2 u)

chi2 is the innovation against the motion prior, and r the rate at which the prior has been wrong on this robot; the
density r u of its outliers grows with that rate. On a periodic floor, or behind a crossing vehicle, the hypotheses
share their rotation. More support then proves little, so k is small, and continuity decides.
"""

from dataclasses import replace

import numpy as np

from bev_odom2_ros.odometry.estimation.config import HypothesisConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, compute_innovation_chi2, fuse_estimates
from bev_odom2_ros.odometry.types import RefinementResult


class HypothesisSelector:
    def __init__(self, config: HypothesisConfig, chi2_threshold: float) -> None:
        self._config = config
        self._chi2_threshold = chi2_threshold
        self._outlier_rate = config.initial_outlier_rate
        self._sample_count = 1
        self._previous_support = 0.0

    def keeps_support(self, hypotheses: list[RefinementResult]) -> bool:
        """Return whether any hypothesis has about as much support as the previous frame's."""
        return any(
            result.support > self._config.min_support_ratio * self._previous_support > 0 for result in hypotheses
        )

    def confirms_prior(self, hypotheses: list[RefinementResult], prior: MotionEstimate) -> bool:
        """Return whether a hypothesis keeps the support and passes the innovation test."""
        return self.keeps_support(
            [result for result in hypotheses if _compute_prior_chi2(result, prior) < self._chi2_threshold]
        )

    def select_hypothesis(self, hypotheses: list[RefinementResult], prior: MotionEstimate) -> RefinementResult | None:
        """Return the most probable hypothesis, fused with `prior`; its covariance spans the other hypotheses."""
        config = self._config
        if not hypotheses:
            self._previous_support = 0.0
            return None
        chi2 = np.array([_compute_prior_chi2(result, prior) for result in hypotheses])
        rate = max(self._outlier_rate, config.min_outlier_rate)
        # Within the gate the prior does not discriminate, so that the images alone choose between close results.
        prior_densities = (1 - rate) * np.exp(
            -np.maximum(chi2 - len(prior.motion), 0) / 2
        ) + rate**2 * config.outlier_density
        rotation_change = np.ptp([result.estimate.motion[2] for result in hypotheses]) / config.shared_yaw_sigma
        exponent = config.support_exponent + config.rotation_support_exponent * -np.expm1(-(rotation_change**2) / 2)
        weights = prior_densities * np.array([result.support for result in hypotheses]) ** exponent
        index = int(weights.argmax())
        best = hypotheses[index]
        self._previous_support = best.support
        self._sample_count = min(self._sample_count + 1, config.outlier_rate_memory)
        self._outlier_rate += ((chi2[index] > self._chi2_threshold) - self._outlier_rate) / self._sample_count
        offsets = np.array([result.estimate.motion for result in hypotheses]) - best.estimate.motion
        estimate = fuse_estimates(best.estimate, prior, self._chi2_threshold)
        return replace(best, estimate=estimate.add_covariance(offsets.T * weights / weights.sum() @ offsets))


def _compute_prior_chi2(result: RefinementResult, prior: MotionEstimate) -> float:
    """The result's own covariance is left out: an uncertain scale must not make a wrong motion plausible."""
    return compute_innovation_chi2(prior, MotionEstimate(result.estimate.motion, np.zeros((3, 3))))
