"""Refines one motion hypothesis: track the patches and solve until that converges, then filter the scale."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.presets import Prediction
from bev_odom2_ros.odometry.estimation import noise_model
from bev_odom2_ros.odometry.estimation.config import EstimationConfig, GroundPriorConfig
from bev_odom2_ros.odometry.estimation.online_calibration import OnlineCalibration
from bev_odom2_ros.odometry.estimation.scale_filter import update_scale
from bev_odom2_ros.odometry.estimation.solver import Problem, Solution, solve_motion
from bev_odom2_ros.odometry.frontend.patch_matcher import PatchMatcher, PatchSearch, sample_network_map
from bev_odom2_ros.odometry.frontend.patch_tracker import SKIP_LEVEL
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, fuse_estimates
from bev_odom2_ros.odometry.types import CameraMotion, Keyframe, Landmarks, Matches, ProcessedFrame, RefinementResult
from bev_odom2_ros.utils.arrays import Array


class FramePair(NamedTuple):
    """Two frames, and what is known about the camera's motion between them before the refinement."""

    keyframe: Keyframe
    frame: ProcessedFrame
    prior: MotionEstimate
    prediction: Prediction | None
    network_estimate: MotionEstimate | None  # None if the network rejects its own prediction


class Initialization(Enum):
    NETWORK = auto()
    PRIOR = auto()  # a narrow search, which stays with the static scene beside a larger moving object
    PRIOR_WIDE = auto()  # from the coarsest pyramid level and the widest kernel


class PoseRefiner:
    def __init__(
        self, camera: VirtualCamera, matcher: PatchMatcher, calibration: OnlineCalibration, config: EstimationConfig
    ) -> None:
        self._camera = camera
        self._matcher = matcher
        self._calibration = calibration
        self._config = config
        self._gnc_schedule = np.array(config.refiner.gnc_schedule, float)

    def refine_motion(self, pair: FramePair, initialization: Initialization) -> RefinementResult | None:
        """Return None if too few patches agree on a motion."""
        config = self._config.refiner
        keyframe, frame, _, prediction, network_estimate = pair
        if len(keyframe.rays) < config.min_inlier_count:
            return None
        source = prediction if initialization is Initialization.NETWORK else None
        initial_guess = self._build_initial_guess(pair, source)
        prior_sigmas = self._compute_prior_sigmas(initial_guess, pair.prior)
        ground_map = prediction.ground if prediction else None
        ground_priors = compute_ground_priors(keyframe, initial_guess, ground_map, self._config.ground_prior)
        is_ground = ground_priors > config.prior_warp_probability
        if source and source.flow is not None:
            is_wide = False
            search = self._matcher.predict_from_flow(keyframe, initial_guess, source.flow)
        else:
            is_wide = initialization is not Initialization.PRIOR
            search = self._matcher.predict_from_landmarks(keyframe, initial_guess, is_wide)

        motion = initial_guess
        gnc_start = 0 if is_wide else config.guided_gnc_start
        for pass_number in range(1, config.max_pass_count + 1):
            matches = self._matcher.match_patches(keyframe, frame, motion, search, is_ground)
            if len(matches.indices) < config.min_inlier_count:
                return None
            observations = self._calibration.lens.correct_matches(matches, ground_priors[matches.indices])
            problem = Problem(observations, self._camera.pixel_from_level, initial_guess, prior_sigmas)
            solution = solve_motion(problem, motion, self._gnc_schedule[gnc_start:], self._config.solver)
            update_norm = np.abs(solution.motion.rotation - motion.rotation).max()
            motion = solution.motion
            if pass_number == config.max_pass_count or (pass_number > 1 and update_norm < config.pass_tolerance):
                break
            search, is_ground = self._prepare_next_pass(keyframe, matches, solution, search, is_ground)
            gnc_start = config.later_pass_gnc_start

        is_inlier = solution.patches.chi2 < config.inlier_chi2
        required_count = max(
            config.min_inlier_count,
            config.min_inlier_fraction * len(matches.indices),
            config.min_visible_inlier_fraction * np.count_nonzero(search.start_levels != SKIP_LEVEL),
        )
        if is_inlier.sum() < required_count:
            return None
        return self._build_result(keyframe, matches, solution, is_inlier, network_estimate)

    def _build_initial_guess(self, pair: FramePair, prediction: Prediction | None) -> CameraMotion:
        """Return the motion of `prediction`, or else the prior's, within the estimated ground plane."""
        normal_xy = self._calibration.ground_plane.normal_xy
        level_from_ground = CameraMotion(np.eye(3), np.zeros(3), normal_xy).ground_from_level.T
        dx, dy, dyaw = (prediction or pair.prior).motion
        if prediction:
            rotation = prediction.rotation
        else:
            rotation = level_from_ground @ rotations.from_angles(0.0, 0.0, dyaw) @ level_from_ground.T
        readout_ratio = self._calibration.shutter.compute_readout_ratio(pair.keyframe.compute_interval_s(pair.frame))
        return CameraMotion(rotation, level_from_ground @ [dx, dy, 0], normal_xy, readout_ratio)

    def _compute_prior_sigmas(self, initial_guess: CameraMotion, prior: MotionEstimate) -> Array:
        config, calibration = self._config.refiner, self._calibration
        baseline = np.linalg.norm(initial_guess.translation)
        translation_sigma = config.translation_prior_sigma + config.translation_prior_fraction * baseline
        _, _, yaw_change = initial_guess.planar_motion - prior.motion
        return np.concatenate(
            [
                [config.tilt_change_sigma, config.tilt_change_sigma, config.yaw_prior_sigma],
                np.full(3, translation_sigma),
                calibration.ground_plane.prior_sigmas,
                calibration.shutter.compute_wobble_sigmas(initial_guess.readout_ratio * yaw_change),
            ]
        )

    def _prepare_next_pass(
        self, keyframe: Keyframe, matches: Matches, solution: Solution, search: PatchSearch, is_ground: Array
    ) -> tuple[PatchSearch, Array]:
        """Return the search and the ground classification that `solution` implies."""
        config = self._config.refiner
        patches = solution.patches
        is_inlier = patches.chi2 < config.inlier_chi2
        inliers = matches.select_rows(is_inlier)
        is_ground = is_ground.copy()
        is_ground[inliers.indices] = patches.ground_probabilities[is_inlier] > config.posterior_warp_probability
        ground_inverse_ranges = np.maximum(-keyframe.rays @ solution.motion.ground_normal, 0)
        inverse_ranges = np.where(is_ground, ground_inverse_ranges, search.inverse_ranges)
        inverse_ranges[inliers.indices] = patches.inverse_ranges[is_inlier]
        return self._matcher.predict_from_solution(keyframe, solution.motion, inverse_ranges, inliers), is_ground

    def _build_result(
        self,
        keyframe: Keyframe,
        matches: Matches,
        solution: Solution,
        is_inlier: Array,
        network_estimate: MotionEstimate | None,
    ) -> RefinementResult:
        config = self._config
        motion, patches = solution.motion, solution.patches
        rays = solution.problem.observations.rays
        ground_inverse_ranges = -rays @ motion.ground_normal
        is_ground = is_inlier & (patches.ground_probabilities > config.refiner.min_ground_probability)
        is_ground &= ground_inverse_ranges > 0
        ground_points = rays[is_ground] / ground_inverse_ranges[is_ground, None]

        scale_sigma = noise_model.compute_false_ground_sigma(solution, len(ground_points), config.noise)
        estimate = noise_model.build_solver_estimate(solution, scale_sigma, config.noise)
        if network_estimate:
            covariance = config.noise.network_correlation_gain**2 * network_estimate.covariance
            estimate = fuse_estimates(
                estimate, MotionEstimate(network_estimate.motion, covariance), config.chi2_threshold
            )
        inliers = matches.select_rows(is_inlier)
        prior_landmarks = keyframe.landmarks.select_rows(inliers.indices)
        observed = Landmarks(inliers.pixels, patches.inverse_ranges[is_inlier], patches.inverse_range_sigmas[is_inlier])
        estimate, landmarks, innovation = update_scale(
            estimate, motion, rays[is_inlier], prior_landmarks, observed, config.scale_filter
        )
        if self._is_stationary(estimate, inliers):
            estimate = MotionEstimate(np.zeros(3), estimate.covariance)
        return RefinementResult(
            estimate=estimate.add_covariance(noise_model.compute_attitude_covariance(motion)),
            solution=solution,
            support=self._compute_support(
                inliers, innovation.ground_probability * patches.ground_probabilities[is_inlier]
            ),
            ground_points=ground_points @ motion.ground_from_level[:2].T,
            landmarks=landmarks,
            has_ground=scale_sigma < config.noise.confirmation_scale_sigma,
        )

    def _compute_support(self, inliers: Matches, ground_probabilities: Array) -> float:
        """An edge fits any motion along it, and only the ground is known to be static."""
        config = self._config.refiner
        (xx, xy), (_, yy) = np.moveaxis(inliers.whitening, 0, -1)
        total_variances = (xx**2 + xy**2 + yy**2) / (xx * yy) ** 2
        weights = 1 / (1 + total_variances / config.support_sigma_px**2)
        ground_count = float(weights @ ground_probabilities)
        off_ground_count = max(float(weights.sum()) - ground_count, 0.0)
        return ground_count + config.off_ground_support * math.pow(off_ground_count, config.off_ground_exponent)

    def _is_stationary(self, estimate: MotionEstimate, inliers: Matches) -> bool:
        """Zero-velocity test, robust to passers-by. Slow motion is not lost: it accumulates against the keyframe."""
        config = self._config.refiner
        if math.hypot(*estimate.motion) >= config.max_stationary_motion:
            return False
        chi2 = np.square(inliers.whitening @ (inliers.pixels - inliers.keyframe_pixels)[..., None]).sum(axis=(1, 2))
        return bool(np.mean(chi2 < config.stationary_chi2) > config.stationary_fraction)


def compute_ground_priors(
    keyframe: Keyframe, motion: CameraMotion, ground_map: Array | None, config: GroundPriorConfig
) -> Array:
    """Return each landmark's prior probability of being ground, which is highest near and straight ahead."""
    ground_inverse_ranges = np.maximum(-keyframe.rays @ motion.ground_normal, 0)
    _, rays_left, _ = keyframe.rays.T
    path_weights = np.exp(-((rays_left / (config.path_half_width * ground_inverse_ranges + 2e-3)) ** 2))
    path_weights *= np.clip(ground_inverse_ranges / config.full_weight_inverse_range, 0, 1)
    if ground_map is None:
        return np.asarray(config.min_probability + config.path_weight * path_weights)
    probabilities = sample_network_map(keyframe, ground_map).ravel()
    probabilities = probabilities * (1 - config.path_weight + config.path_weight * path_weights)
    return np.asarray(np.clip(probabilities, config.min_probability, config.max_probability))
