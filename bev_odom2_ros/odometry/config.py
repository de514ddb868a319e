"""`OdometryConfig`: every tuning value of the estimator, in one immutable tree with a group per component."""

from typing import Any, NamedTuple

from bev_odom2_ros.odometry.estimation.config import EstimationConfig
from bev_odom2_ros.odometry.frontend.config import FrontendConfig


class ClockConfig(NamedTuple):
    max_gap_s: float = 5.0  # a longer step of the clock needs a second frame to confirm it
    max_gap_periods: float = 10.0  # the same, for slow cameras
    window_size: int = 30  # intervals from which the frame period is estimated
    burst_interval_ratio: float = 0.2  # to the mean interval; frames that are closer were stamped on arrival
    max_burst_spacing_s: float = 0.01  # closer frames are a burst even before a second one shows the pattern
    max_initial_burst_s: float = 0.03
    burst_sigma: float = 0.3  # relative, of a capture interval that is estimated in a burst
    drift_gain: float = 0.05  # per frame, pulls the estimated capture time towards the stamps
    irregularity_sigma_gain: float = 0.5  # sigma of a capture interval, per difference between interval and period
    outage_s: float = 0.5  # a longer time without a measurement is an outage
    silence_s: float = 0.25  # without a frame, after which the wheels take over
    outage_periods: float = 2.5  # the lower limit of those two, for slow cameras


class RepeatConfig(NamedTuple):
    """Differences and noise are mean absolute values in grey levels."""

    min_image_motion: float = 2e-3  # predicted radians per frame, below which the base may be at rest
    max_difference: float = 0.8  # of a repeat with codec noise, at a quarter of the resolution
    max_difference_ratio: float = 0.15  # to the difference between the last two distinct images
    confirmation_s: float = 0.25  # an unchanged image is a standstill only after this time
    max_stop_speed: float = 3.0  # m/s, from which a base can stop within one frame
    min_spatial_noise: float = 0.4  # of a noisy camera; quantisation alone gives 0.23
    min_temporal_noise: float = 0.2
    standstill_image_motion: float = 1e-4  # radians per frame, below which a difference is noise
    noise_quantile: float = 0.05  # of the image's blocks


class MotionModelConfig(NamedTuple):
    """Triples are (x, y, yaw) in metres, radians and seconds."""

    initial_velocity_sigma: tuple[float, float, float] = (15.0, 15.0, 2.0)
    initial_acceleration_sigma: tuple[float, float, float] = (2.5, 2.5, 3.0)
    min_acceleration_sigma: tuple[float, float, float] = (1.5, 1.5, 1.5)
    acceleration_adaptation_rate: float = 0.02  # per frame
    velocity_adaptation_rate: float = 0.01
    tail_gain: float = 1.5  # sigma over the root mean square, because manoeuvres are heavy-tailed
    # Any base may change its motion per frame by this much, in camera heights and radians, during an outage.
    min_frame_motion_sigma: tuple[float, float, float] = (0.25, 0.25, 0.05)
    max_prediction_s: float = 1.5  # after a longer outage, only a base that has hardly moved can match its keyframe


class SensorModelConfig(NamedTuple):
    """Camera displacement = coefficients x (sensor displacement, duration), with a row per output axis."""

    coefficient_sigmas: tuple[tuple[float, ...], ...]
    noise_coefficients: tuple[tuple[float, ...], ...]  # the least sigma is this x |(sensor displacement, duration)|


class SlipConfig(NamedTuple):
    window_s: float = 0.3
    min_ratio: float = 0.12
    min_sigmas: float = 3.5
    min_speed: float = 0.02  # m/s of difference
    decoupled_ratio: float = 0.8  # above this magnitude, the base is stuck or pushed


class SensorConfig(NamedTuple):
    wheels: SensorModelConfig = SensorModelConfig(
        coefficient_sigmas=((0.15, 0.03, 0.05, 1e-4), (0.03, 0.15, 0.1, 1e-4), (0.03, 0.03, 0.2, 1e-4)),
        noise_coefficients=((0.02, 0.02, 0.01, 0.001), (0.02, 0.02, 0.01, 0.001), (0.005, 0.005, 0.03, 0.001)),
    )
    gyro: SensorModelConfig = SensorModelConfig(coefficient_sigmas=((0.03, 0.02),), noise_coefficients=((0.01, 0.002),))
    slip: SlipConfig = SlipConfig()
    max_time_offset_s: float = 0.32
    time_offset_step_s: float = 0.01
    time_offset_sigma_s: float = 0.15  # of the prior
    segment_s: float = 0.25  # the calibration compares the camera and a sensor over segments of this duration
    moving_segment_count: int = 400
    stationary_segment_count: int = 40
    stationary_speed: float = 0.01  # m/s
    refit_ratio: float = 0.05  # new segments over stored ones, at which the calibration is solved again
    irls_iteration_count: int = 6
    cauchy_scale: float = 2.5  # sigmas
    max_prior_sigmas: float = 3.5  # a segment that no plausible calibration explains is excluded
    min_residual_scale: float = 0.3  # the least ratio of the residuals to their modelled sigmas
    segment_correlation: float = 3.0  # segments per independent error
    max_sample_gap_s: float = 0.3
    max_sample_gap_periods: float = 3.0
    initial_sample_period_s: float = 0.5
    max_latency_s: float = 0.35  # the newest sample is extrapolated for at most this time, plus its period
    acceleration_sigma: float = 2.0  # m/s^2 and rad/s^2 during that extrapolation
    max_wheel_velocity_change: tuple[float, float] = (3.0, 5.0)  # m/s and rad/s; a larger pose step is a reset
    min_yaw_impulse: float = 0.02  # radians in one wheel sample; smaller ones may be encoder ticks
    max_yaw_acceleration: float = 10.0  # rad/s^2 that reverse within one wheel sample
    max_stamp_jitter_s: float = 0.05
    max_rates: tuple[float, float] = (100.0, 35.0)  # m/s and rad/s of a valid sample
    noise_adaptation_rate: float = 0.03  # per frame or segment
    min_prior_variance_gain: float = 4.0
    error_correlation_s: float = 2.0  # of dead reckoning
    integration_step_s: float = 0.1
    yaw_lever_m: float = 0.3  # converts radians to metres where a displacement needs one norm
    consistency_adaptation_rate: float = 0.1  # per segment
    max_relative_error: float = 0.5  # root mean square; a sensor with a larger one is ignored
    max_reference_scale_sigma: float = 0.05  # with scale_reference=wheels, the height holds until this is reached


class BiasConfig(NamedTuple):
    """Standard deviations of the Gauss-Markov biases, which do not average out between steps."""

    scale_sigma: float = 0.010  # fraction of the distance
    course_sigma: float = 0.007  # radians between the true direction of travel and that implied by the mount
    yaw_per_height_sigma: float = 8e-5  # radians per camera height travelled
    yaw_scale_sigma: float = 0.012  # fraction of the rotation
    correlation_length_heights: float = 200.0
    network_sigma_gain: float = 3.0  # on all of these, for the network without refinement


class KeyframeConfig(NamedTuple):
    max_parallax: float = 0.015  # radians of image motion of the nearest ground
    max_network_parallax: float = 0.1  # the network's error hardly depends on the baseline, so alone it needs more
    max_yaw: float = 0.05  # radians
    wide_baseline_yaw_gain: float = 5.0  # a model trained on wide baselines was trained on larger rotations too
    min_inlier_ratio: float = 0.6  # to the inlier count of the keyframe's first match


class MonitorConfig(NamedTuple):
    stationary_image_motion: float = 5e-4  # radians
    stationary_duration_s: float = 0.3
    max_scale_sigma: float = 0.1  # relative; above this, the step is `degraded`
    min_scale_baseline_heights: float = 0.05
    min_recovery_support_ratio: float = 0.4  # of a match across an outage, to the recent mean
    support_adaptation_rate: float = 0.2
    max_time_jump_chi2: float = 16.0  # between the prior and a match across a clock jump
    # Physical limits of any ground robot.
    max_speed: float = 70.0
    max_yaw_rate: float = 20.0
    max_acceleration: float = 100.0


class OdometryConfig(NamedTuple):
    frontend: FrontendConfig = FrontendConfig()
    estimation: EstimationConfig = EstimationConfig()
    clock: ClockConfig = ClockConfig()
    repeats: RepeatConfig = RepeatConfig()
    motion_model: MotionModelConfig = MotionModelConfig()
    sensors: SensorConfig = SensorConfig()
    biases: BiasConfig = BiasConfig()
    keyframes: KeyframeConfig = KeyframeConfig()
    monitor: MonitorConfig = MonitorConfig()


def serialize_config(config: Any) -> Any:
    """Return `config` as nested dictionaries, for JSON."""
    if hasattr(config, "_asdict"):
        return {name: serialize_config(value) for name, value in config._asdict().items()}
    return config
