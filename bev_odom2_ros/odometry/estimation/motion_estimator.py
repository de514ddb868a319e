"""Estimates the motion since the keyframe: generates hypotheses, refines them and selects one."""

import math

import numpy as np

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.presets import Prediction
from bev_odom2_ros.odometry.estimation import noise_model
from bev_odom2_ros.odometry.estimation.config import EstimationConfig
from bev_odom2_ros.odometry.estimation.hypothesis_selector import HypothesisSelector
from bev_odom2_ros.odometry.estimation.online_calibration import OnlineCalibration
from bev_odom2_ros.odometry.estimation.pose_refiner import FramePair, Initialization, PoseRefiner
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.frontend.patch_matcher import PatchMatcher
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, fuse_estimates
from bev_odom2_ros.odometry.stage_timer import time_stage
from bev_odom2_ros.odometry.types import (
    Keyframe,
    Landmarks,
    ProcessedFrame,
    RefinementResult,
    TrackingResult,
)


class MotionEstimator:
    """Its interface is in metres at the base. Without a `matcher`, the network's prediction is not refined."""

    def __init__(
        self,
        camera: VirtualCamera,
        mount: Mount,
        matcher: PatchMatcher | None,
        has_network: bool,
        config: EstimationConfig,
        readout_s: float | None,
    ) -> None:
        self._mount = mount
        self._matcher = matcher
        self._has_network = has_network
        self._config = config
        self.calibration = OnlineCalibration(camera, mount, readout_s, config)
        self._refiner = PoseRefiner(camera, matcher, self.calibration, config) if matcher else None
        self._selector = HypothesisSelector(config.hypotheses, config.chi2_threshold)
        self._ground_step_count = 0
        self._distance = 0.0  # camera heights, up to the keyframe

    @property
    def tilt_correction(self) -> tuple[float, float]:
        """Radians to add to the mount's pitch and roll."""
        summary = self.calibration.summary
        return summary.pitch_correction, summary.roll_correction

    @property
    def is_mount_confirmed(self) -> bool:
        """Whether the ground has been measured under this mount. Without a refinement, that is assumed."""
        return self._refiner is None or self._ground_step_count >= self._config.noise.confirmation_count

    def estimate_motion(
        self, keyframe: Keyframe, frame: ProcessedFrame, prediction: Prediction | None, prior: MotionEstimate
    ) -> TrackingResult:
        """`prediction` is the network's for this pair, and `prior` the motion model's."""
        config = self._config
        height_m = self._mount.height_m
        base_from_level = self.calibration.base_from_level
        camera_prior = prior.transform_to_frame(se2.invert_pose(base_from_level)).scale_translation(1 / height_m)
        network_estimate = self._gate_prediction(prediction)
        with time_stage(frame.stage_seconds, "refine"):
            pair = FramePair(keyframe, frame, camera_prior, prediction, network_estimate)
            hypotheses = self._refine_hypotheses(pair)
            if self._is_false_standstill(pair, hypotheses):
                hypotheses, network_estimate = [], None
        refinement = self._selector.select_hypothesis(hypotheses, camera_prior)

        if refinement:
            camera_estimate = refinement.estimate
            failure_reason = FailureReason.NETWORK_UNCERTAIN if self._has_network and not network_estimate else None
        elif network_estimate:
            camera_estimate = fuse_estimates(network_estimate, camera_prior, config.chi2_threshold)
            failure_reason = FailureReason.REFINEMENT_FAILED if self._refiner else None
        else:
            return TrackingResult(failure_reason=FailureReason.NO_MATCH, prediction=prediction)

        if refinement and refinement.has_ground:
            self._ground_step_count += 1
        elif not self.is_mount_confirmed:
            self._ground_step_count = max(self._ground_step_count - 1, 0)
            unconfirmed = noise_model.compute_unconfirmed_covariance(
                camera_estimate.motion, self._distance, config.noise
            )
            camera_estimate = camera_estimate.add_covariance(unconfirmed)
        estimate = camera_estimate.scale_translation(height_m).transform_to_frame(base_from_level)
        estimate = estimate.add_covariance(
            noise_model.compute_unmodelled_covariance(estimate.motion, height_m, config.noise)
        )
        return TrackingResult(estimate, camera_estimate, failure_reason, prediction, refinement)

    def create_keyframe(self, frame: ProcessedFrame, refinement: RefinementResult | None = None) -> Keyframe:
        """Select the patches of `frame`, keeping the landmarks of the `refinement` that tracked it."""
        if self._matcher is None:
            return Keyframe(frame, Landmarks.create_empty(), np.zeros((0, 3)))
        with time_stage(frame.stage_seconds, "refine"):
            return self._matcher.create_keyframe(
                frame, refinement.landmarks if refinement else Landmarks.create_empty()
            )

    def update_calibration(self, keyframe: Keyframe, frame: ProcessedFrame, refinement: RefinementResult) -> None:
        """Update the calibration and the fixed patterns. Call it once per keyframe, so that updates are independent."""
        assert self._matcher is not None
        distance = math.hypot(*refinement.estimate.motion[:2])
        self._distance += distance
        self.calibration.update_estimates(refinement.solution, refinement.estimate, keyframe.compute_interval_s(frame))
        self._matcher.update_fixed_patterns(keyframe, frame, distance)

    def compile_kernels(self, frame: ProcessedFrame) -> None:
        """Match the textured `frame` against itself, so that no real frame waits for the compiler."""
        prior = MotionEstimate(np.zeros(3), np.eye(3))
        self._refine_hypotheses(FramePair(self.create_keyframe(frame), frame, prior, None, None))

    def _gate_prediction(self, prediction: Prediction | None) -> MotionEstimate | None:
        """Return the network's estimate, unless its own overlap or yaw sigma rejects it."""
        config = self._config.hypotheses
        if prediction is None or prediction.overlap.item() < config.min_network_overlap:
            return None
        _, _, yaw_sigma = prediction.sigma
        if yaw_sigma > config.max_network_yaw_sigma:
            return None
        return noise_model.build_network_estimate(prediction, self._config.noise)

    def _is_false_standstill(self, pair: FramePair, hypotheses: list[RefinementResult]) -> bool:
        """Return whether the strongest evidence follows a pattern on the lens, behind which the ground has moved."""
        strongest = max(hypotheses, key=lambda result: result.support).estimate if hypotheses else pair.network_estimate
        if self._matcher is None or strongest is None:
            return False
        motion_norm = math.hypot(*strongest.motion)
        is_standstill = motion_norm < self._config.refiner.max_stationary_motion
        return is_standstill and self._matcher.detect_lens_pattern(pair.keyframe, pair.frame, motion_norm)

    def _refine_hypotheses(self, pair: FramePair) -> list[RefinementResult]:
        """Refine the network's motion; while that is not conclusive, the prior with a narrow, then a wide search."""
        if self._refiner is None:
            return []
        hypotheses = []
        if pair.prediction and (result := self._refiner.refine_motion(pair, Initialization.NETWORK)):
            hypotheses.append(result)
        has_network = pair.network_estimate is not None
        if has_network and self._selector.confirms_prior(hypotheses, pair.prior):
            return hypotheses
        is_network_refined = bool(hypotheses)
        if result := self._refiner.refine_motion(pair, Initialization.PRIOR):
            hypotheses.append(result)
        with_ground = [result for result in hypotheses if result.has_ground]
        if (has_network and (is_network_refined or with_ground)) or self._selector.keeps_support(with_ground):
            return hypotheses
        if result := self._refiner.refine_motion(pair, Initialization.PRIOR_WIDE):
            hypotheses.append(result)
        return hypotheses
