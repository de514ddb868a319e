"""Tuning values of the back end. Lengths are camera heights and angles radians, unless a name says otherwise."""

from math import radians
from typing import NamedTuple

GncSchedule = tuple[tuple[float, float], ...]


class SolverConfig(NamedTuple):
    student_dof: float = 3.0  # degrees of freedom of the residuals' Student distribution
    climb_sigma: float = 0.004  # angle between the direction of travel and the ground plane
    bounce_sigma: float = 2e-4  # vertical motion that does not depend on the distance
    min_ground_inverse_range: float = 0.04  # beyond 25 heights, the ground is not the plane under the robot
    # Relative deviation of the ground from that plane: constant, per squared range, per squared lateral offset.
    roughness: float = 0.006
    range_roughness: float = 0.0004
    lateral_roughness: float = 0.01
    # No point lies far below the ground: inverse range >= fraction x the ground's - margin.
    below_ground_fraction: float = 0.7
    below_ground_margin: float = 0.06
    # Prior of an off-ground point: its mean is the ground's inverse range, or `min_prior_inverse_range`.
    min_prior_inverse_range: float = 0.15
    inverse_range_prior_precision: float = 4.0
    inverse_range_relative_sigma: float = 0.5
    max_inverse_range_ratio: float = 8.0


class RefinerConfig(NamedTuple):
    # Graduated non-convexity: (kernel scale, plane tolerance) of each Gauss-Newton iteration.
    gnc_schedule: GncSchedule = ((100, 0.3), (25, 0.2), (9, 0.1), (4, 0.06), (2, 0.03), (1, 0.015), (1, 0), (1, 0))
    guided_gnc_start: int = 3  # wide kernels would pull a good initial guess towards whatever fills the view
    later_pass_gnc_start: int = 4
    tilt_change_sigma: float = 0.02  # of pitch and roll between two frames
    yaw_prior_sigma: float = 0.1
    translation_prior_sigma: float = 0.1
    translation_prior_fraction: float = 0.5  # added to that, per length of the initial guess
    max_pass_count: int = 4
    pass_tolerance: float = 0.004  # a pass that changes the rotation by more than this is followed by another
    # A match supports a motion in proportion to its precision on both axes, and to its probability of being ground.
    support_sigma_px: float = 1.5
    off_ground_support: float = 0.7
    off_ground_exponent: float = 0.6  # they may all belong to one moving object, so their support grows slowly
    inlier_chi2: float = 9.0
    min_inlier_count: int = 15
    min_inlier_fraction: float = 0.3  # of the matches
    min_visible_inlier_fraction: float = 0.03  # of the patches that are predicted to be in view
    # Ground probabilities above which a patch is warped as ground (first and later passes), and reported as ground.
    prior_warp_probability: float = 0.4
    posterior_warp_probability: float = 0.3
    min_ground_probability: float = 0.5
    # Zero-velocity test: this fraction of the inliers is within `stationary_chi2` of its position in the keyframe.
    stationary_fraction: float = 0.75
    stationary_chi2: float = 2.8
    max_stationary_motion: float = 0.01  # a larger motion is real, even behind a vehicle at the same velocity


class GroundPriorConfig(NamedTuple):
    min_probability: float = 0.02
    max_probability: float = 0.95
    path_weight: float = 0.8  # a pavement or a verge looks like ground, but is not the plane under the wheels
    path_half_width: float = 2.0
    full_weight_inverse_range: float = 0.15  # ground further away has proportionally less weight


class GroundPlaneConfig(NamedTuple):
    """Pairs are (pitch, roll)."""

    mount_sigma: tuple[float, float] = (radians(3.0), radians(2.0))  # of a stated mount
    attitude_sigma: tuple[float, float] = (radians(0.4), radians(0.8))  # per frame: suspension and uneven ground
    drift_sigma: float = radians(0.02)  # per update: changes of load and camber
    min_baseline: float = 0.02  # without parallax, the normal is unobservable
    information_fraction: float = 0.5  # consecutive updates are correlated
    max_slope: float = 0.42  # of the normal; beyond these 23 degrees the filter has diverged, and is reset
    scale_tolerance: float = 0.1  # a plane whose scale is further from the landmarks' is not the ground


class ShutterConfig(NamedTuple):
    prior_sigma_s: float = 0.02
    max_readout_s: float = 0.034  # of the estimate: a sensor that can deliver 30 Hz reads out within this
    systematic_sigma_s: float = 0.004
    significance_chi2: float = 5.0
    keyframe_sigma_s: float = 0.015  # of one keyframe's evidence, at the least
    weak_evidence_sigma_s: float = 0.04
    correlation_inflation: float = 4.0
    chi2_threshold: float = 2.0
    decay: float = 0.99  # of the accumulated information, per keyframe
    min_rate_change_sigma: float = 0.005  # rad/s, of the angular velocity between two frames
    initial_wobble_sigma: float = 2e-4  # a wider prior biases the scale of the first steps
    wobble_sigma_range: tuple[float, float] = (5e-5, 0.03)
    evidence_wobble_sigma: float = 1e-3  # the least that is allowed for while the readout time is estimated
    vibration_learning_rate: float = 0.1


class LensConfig(NamedTuple):
    """Pairs are (relative focal length, first radial coefficient)."""

    prior_sigmas: tuple[float, float] = (0.02, 0.04)
    systematic_sigmas: tuple[float, float] = (0.004, 0.006)  # of the estimate for a well calibrated lens
    model_sigmas: tuple[float, float] = (0.012, 0.02)  # of the estimate for a lens with higher-order distortion
    significance_chi2: float = 5.0
    max_turn_radius: float = 3.0
    max_yaw_rate: float = 1.0  # rad/s
    correlation_inflation: float = 6.0
    decay: float = 0.998  # of the accumulated information, per keyframe in a turn


class MountYawConfig(NamedTuple):
    max_correction: float = radians(4.0)  # a larger constant angle is taken for driving sideways
    max_slip: float = 0.04  # root mean square of the unexplained lateral motion, per distance
    prior_length: float = 3.0  # the stated yaw counts as much as this distance
    offset_regularization: float = 1e-3
    correlation_length: float = 5.0  # of the slip
    memory_length: float = 500.0
    systematic_sigma: float = 0.0015
    significance_chi2: float = 5.0


class ScaleFilterConfig(NamedTuple):
    max_relative_sigma: float = 0.15  # a landmark with a larger range uncertainty is not used
    patch_relative_sigma: float = 0.015  # a patch is not a point, so its range changes with the viewpoint
    min_landmark_count: int = 8
    student_dof: float = 3.0
    reweighting_iterations: int = 4
    correlation_inflation: float = 4.0  # on the variance of the landmarks' mean
    drift_sigma: float = 0.002  # of the log scale, per square root of distance
    rotation_drift_sigma: float = 0.25  # per radian: lens and shutter errors resemble parallax in a turn
    min_rotation_baseline: float = 0.05
    initial_variance_gain: float = 3.0  # so that later ground measurements soon outweigh the first
    ground_correlation_length: float = 2.0
    chi2_threshold: float = 1.5  # above this, the ground measurement is down-weighted
    # A plane far below the ground that the landmarks imply is a reflection in it.
    reflection_log_sigma: float = 0.35  # of that plane's depth relative to the ground's
    min_ground_probability: float = 1e-3
    recovery_length: float = 15.0  # distance scale over which a persistent disagreement overrides the landmarks


class NoiseConfig(NamedTuple):
    correlation_inflation: float = 4.0  # on the solver's covariance: neighbouring patches have correlated errors
    # Matches that fit a ground plane by chance: a count, and a fraction of the off-ground matches with a ground prior.
    false_ground_count: float = 6.0
    false_ground_fraction: float = 0.25
    false_ground_exponent: float = 1.5
    network_sigma_gain: float = 3.0  # the network's sigma is a Student scale learned in simulation
    network_scale_sigma: float = 0.06
    network_correlation_gain: float = 1.5  # its errors are correlated in time, so it has less weight in fusion
    # Until the ground has been measured, the mount may be wrong, even upside down.
    confirmation_count: int = 5  # of steps that measure the ground, less those in between that do not
    confirmation_scale_sigma: float = 0.3
    unconfirmed_translation_fraction: float = 1.5
    unconfirmed_yaw_fraction: float = 0.5
    # White errors that the solver cannot observe, from stamps, shutter and lens.
    lateral_fraction: float = 0.011
    yaw_per_distance: float = 5e-4
    yaw_fraction: float = 0.025


class HypothesisConfig(NamedTuple):
    min_network_overlap: float = 0.7
    max_network_yaw_sigma: float = 0.02
    min_support_ratio: float = 0.7  # to the previous frame's support; below it, the motion prior is tried as well
    support_exponent: float = 4.0  # a hypothesis' likelihood is its support to this power
    rotation_support_exponent: float = 10.0  # added to that where the hypotheses differ in yaw
    shared_yaw_sigma: float = 0.015
    # The motion prior is a mixture of its Gaussian and a uniform outlier component, whose weight is learned.
    outlier_density: float = 0.3  # relative to the Gaussian's peak, per outlier rate
    initial_outlier_rate: float = 0.2
    min_outlier_rate: float = 0.005
    outlier_rate_memory: int = 200  # frames


class MountSearchConfig(NamedTuple):
    pitches: tuple[float, ...] = (radians(0.0), radians(20.0), radians(40.0))  # each also upside down
    skipped_pair_count: int = 3
    round_count: int = 5
    min_success_count: int = 3
    min_baseline: float = 0.03


class EstimationConfig(NamedTuple):
    chi2_threshold: float = 9.0  # of the innovation test between two motion estimates
    solver: SolverConfig = SolverConfig()
    refiner: RefinerConfig = RefinerConfig()
    ground_prior: GroundPriorConfig = GroundPriorConfig()
    ground_plane: GroundPlaneConfig = GroundPlaneConfig()
    shutter: ShutterConfig = ShutterConfig()
    lens: LensConfig = LensConfig()
    mount_yaw: MountYawConfig = MountYawConfig()
    mount_search: MountSearchConfig = MountSearchConfig()
    scale_filter: ScaleFilterConfig = ScaleFilterConfig()
    noise: NoiseConfig = NoiseConfig()
    hypotheses: HypothesisConfig = HypothesisConfig()
