"""The estimator behind the node, the command line and the Python API."""

import math
from dataclasses import replace

import numpy as np

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, Frame, GyroSample, SensorStatus, State, Step, StepDetails, WheelSample
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mask_file import read_mask
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.odometry.config import OdometryConfig
from bev_odom2_ros.odometry.estimation.motion_estimator import MotionEstimator
from bev_odom2_ros.odometry.estimator_settings import validate_estimator_settings
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.frame_clock import FrameClock, StepTiming
from bev_odom2_ros.odometry.frontend.patch_matcher import PatchMatcher
from bev_odom2_ros.odometry.frontend.preprocessor import Preprocessor
from bev_odom2_ros.odometry.keyframe_selector import KeyframeSelector
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, fuse_estimates
from bev_odom2_ros.odometry.motion_model import ConstantVelocityModel, add_timing_error
from bev_odom2_ros.odometry.mount_search import MountSearch
from bev_odom2_ros.odometry.pose_integrator import PoseIntegrator
from bev_odom2_ros.odometry.repeat_detector import ImageChange, RepeatDetector
from bev_odom2_ros.odometry.sensors.sensor_motion_model import SensorMotionModel
from bev_odom2_ros.odometry.sensors.sensor_suite import SensorSuite
from bev_odom2_ros.odometry.step_details import build_step_details
from bev_odom2_ros.odometry.tracking_monitor import MatchContext, TrackingMonitor
from bev_odom2_ros.odometry.types import Keyframe, ProcessedFrame, TrackingResult
from bev_odom2_ros.utils.arrays import Array


class Odometer:
    """Keyframe-based monocular odometry: takes one camera's frames in order, and returns the base's motion."""

    def __init__(
        self,
        camera: Camera,
        mount: Mount,
        settings: Settings | None = None,
        *,
        mask: Array | None = None,
        model: Model | None = None,
        config: OdometryConfig | None = None,
    ) -> None:
        """`mask` is true where the image shows the scene, and overrides `settings.mask`. A `model` can be shared."""
        self.settings = settings = settings or Settings()
        validate_estimator_settings(settings, mount)
        self.config = config or OdometryConfig()
        self.model = None if settings.estimator == "geometry" else model or Model(settings)
        self._measured_ns = 0  # the time of the keyframe, or of the last frame that was matched against it
        self._sensors = SensorSuite(self.config.sensors)
        self._build_components(camera, mount, read_mask(settings.mask) if mask is None else mask)
        self.reset()

    @property
    def tilt_correction(self) -> tuple[float, float]:
        """Radians to add to the mount's pitch and roll, as estimated so far."""
        return self._estimator.tilt_correction

    def step(self, frame: Frame) -> Step:
        """Return the motion since the previous step. A frame that raises `FrameError` does not affect the pose."""
        return self.track_frame(self.preprocess_frame(frame))

    def preprocess_frame(self, frame: Frame, expected_keyframe: ProcessedFrame | None = None) -> ProcessedFrame:
        """Run the stateless first half of `step`, which one other thread may do ahead of time."""
        return self._preprocessor.preprocess_frame(frame, expected_keyframe)

    def track_frame(self, frame: ProcessedFrame) -> Step:
        """Run the second half of `step`."""
        timing = self._advance_clock(frame.stamp_ns)
        frame = replace(frame, stamp_ns=timing.time_ns)
        predicted = self._motion_model.predict_motion(timing.previous_time_ns, timing.time_ns)
        change = self._classify_image(frame, timing, predicted)
        if self._keyframe is None:
            return self._initialize_tracking(frame, timing)

        result = self._measure_motion(self._keyframe, frame, timing, change, predicted)
        if result.estimate is None:
            return self._handle_failure(frame, timing, change, result)

        increment = self._integrator.integrate_measurement(result.estimate)
        state, reason = self._monitor.classify_step(timing.time_ns, self._integrator.pose, result)
        self._motion_model.update_velocity(self._measured_ns, timing.time_ns, increment, reason is None)
        self._repeat_detector.update_noise(self._monitor.compute_image_motion(increment.motion))
        if self._measured_ns != timing.previous_time_ns:  # the increment also spans extrapolated steps
            increment = self._motion_model.predict_motion(timing.previous_time_ns, timing.time_ns)
        self._measured_ns = timing.time_ns
        if self._keyframe_selector.needs_keyframe(result):
            self._insert_keyframe(frame, result)
        return self._build_step(frame, timing, increment, state, replace(result, failure_reason=reason))

    def add_wheel_sample(self, sample: WheelSample) -> None:
        """Any thread may call this. Invalid samples are ignored."""
        self._sensors.wheels.signal.queue.append(sample)

    def add_gyro_sample(self, sample: GyroSample) -> None:
        """Any thread may call this. Invalid samples are ignored."""
        self._sensors.gyro.signal.queue.append(sample)

    def step_without_frame(self) -> Step | None:
        """Return a step by the wheels if the camera is silent, and otherwise None. Call it periodically."""
        self._integrate_samples()
        wheels = self._sensors.wheels
        newest_s = wheels.signal.newest_s - max(wheels.calibrator.time_offset_s, 0)
        if not math.isfinite(newest_s):
            return None
        interval = self._clock.find_silent_interval(round(newest_s * NS_PER_S))
        if interval is None or not self._motion_model.can_dead_reckon(*interval):
            return None
        start_ns, end_ns = interval
        if self._clock.timing is None:
            self._clock.advance_to_time(start_ns)
        timing = self._clock.advance_to_time(end_ns)
        increment, state = self._extrapolate_pose(timing, self.settings.coast_time)
        return self._build_step(
            None, timing, increment, state, TrackingResult(failure_reason=FailureReason.CAMERA_SILENT)
        )

    def reset(self, pose: Array | None = None, covariance: Array | None = None) -> None:
        """Discard the keyframe and the velocity, and start again at `pose` or the origin."""
        self._integrator = self.create_integrator()
        self._clock = FrameClock(self.config.clock)
        self._motion_model = self._create_motion_model()
        self._repeat_detector = RepeatDetector(self.virtual_camera.mask, self.config.repeats)
        self._keyframe: Keyframe | None = None
        self.set_pose(np.zeros(3) if pose is None else pose, covariance)

    def restart(self) -> None:
        """Continue from the current pose, with the next frame as the first."""
        self.reset(self._integrator.pose, self._integrator.pose_covariance)

    def reconfigure(self, camera: Camera, mount: Mount, mask: Array | None = None) -> None:
        """Continue from the current pose with another camera, mount or mask. The sensors keep their calibration."""
        mask = self._mask if mask is None else mask
        if (camera, mount) == (self.camera, self.mount) and mask is self._mask:
            return
        is_same_height = mount.height_m == self.mount.height_m
        clock, motion_model = self._clock, self._motion_model
        self._build_components(camera, mount, mask)
        self.restart()
        if is_same_height:
            self._clock, self._motion_model = clock, motion_model

    def set_pose(self, pose: Array, covariance: Array | None = None) -> None:
        """Declare the current (x, y, yaw); tracking continues from there."""
        self._integrator.set_pose(np.array(pose, float), np.zeros((3, 3)) if covariance is None else covariance)

    def create_integrator(self) -> PoseIntegrator:
        """Return an integrator at the origin, with this odometer's bias model."""
        biases = self.config.biases
        bias_gain = biases.network_sigma_gain if self.settings.estimator == "network" else 1.0
        return PoseIntegrator(self.mount.height_m, biases, bias_gain)

    def _build_components(self, camera: Camera, mount: Mount, mask: Array | None) -> None:
        """Build everything that depends on the calibration. If that is invalid, raise before any change."""
        config = self.config
        self.virtual_camera = VirtualCamera(camera, mount, mask)
        self.camera: Camera = camera
        self.mount: Mount = mount
        self._mask: Array | None = mask
        has_refinement = self.settings.estimator != "network"
        parallax_per_height = _compute_parallax_per_height(self.virtual_camera)
        network_baseline = self.model.preset.min_baseline_heights if self.model else 0.0
        self._preprocessor = Preprocessor(self.virtual_camera, mount, self.model, config.frontend)
        flat_field = self._preprocessor.flat_field
        matcher = PatchMatcher(self.virtual_camera, flat_field, config.frontend) if has_refinement else None
        self._estimator = MotionEstimator(
            self.virtual_camera, mount, matcher, bool(self.model), config.estimation, self.settings.readout_time
        )
        self._mount_search = MountSearch(self.virtual_camera, mount, self.model, config.frontend, config.estimation)
        self._monitor = TrackingMonitor(parallax_per_height / mount.height_m, config.monitor)
        self._keyframe_selector = KeyframeSelector(
            parallax_per_height, network_baseline, has_refinement, config.keyframes
        )
        self._warm_up()

    def _create_motion_model(self) -> SensorMotionModel:
        self._sensors.discard_pending_segments()
        return SensorMotionModel(self._sensors, ConstantVelocityModel(self.mount.height_m, self.config.motion_model))

    def _warm_up(self) -> None:
        """Compile and allocate now, so that the first real frames are not delayed."""
        noise = np.random.default_rng(0).integers(256, size=(self.camera.height, self.camera.width), dtype=np.uint8)
        frame = self.preprocess_frame(Frame(0, noise))
        self._preprocessor.predict_motion(frame, frame)
        self._estimator.compile_kernels(frame)

    def _integrate_samples(self) -> None:
        timing = self._clock.timing
        self._sensors.integrate_samples(timing.stamp_ns / NS_PER_S if timing else -math.inf)

    def _advance_clock(self, stamp_ns: int) -> StepTiming:
        self._integrate_samples()
        timing = self._clock.advance_to_frame(stamp_ns)
        if timing.is_time_jump:
            self._motion_model.set_clock_offset(self._clock.offset_ns)
        return timing

    def _classify_image(self, frame: ProcessedFrame, timing: StepTiming, predicted: MotionEstimate) -> ImageChange:
        speed = math.hypot(*predicted.motion[:2]) / timing.interval_s if timing.interval_s else 0.0
        has_wheels = self._motion_model.can_dead_reckon(timing.previous_time_ns, timing.time_ns)
        image_motion = self._monitor.compute_image_motion(predicted.motion)
        return self._repeat_detector.classify_image(frame.pyramid, timing.interval_s, image_motion, speed, has_wheels)

    def _measure_motion(
        self,
        keyframe: Keyframe,
        frame: ProcessedFrame,
        timing: StepTiming,
        change: ImageChange,
        predicted: MotionEstimate,
    ) -> TrackingResult:
        """Match `frame` against `keyframe`, and test the result. `predicted` is the motion since the previous step."""
        if frame.is_blank or keyframe.frame.is_blank:
            return TrackingResult(failure_reason=FailureReason.BLANK_IMAGE)
        if change is not ImageChange.MEASURABLE:
            return TrackingResult(failure_reason=FailureReason.REPEATED_IMAGE)
        unmeasured_ns = timing.time_ns - self._measured_ns
        is_outage = self._clock.is_outage(unmeasured_ns)
        has_wheels = self._motion_model.can_dead_reckon(timing.previous_time_ns, timing.time_ns)
        if self._measured_ns != timing.previous_time_ns:
            # Dead-reckoned poses were published, so correcting them would be a jump.
            if is_outage and has_wheels:
                return TrackingResult(failure_reason=FailureReason.STALE_KEYFRAME)
            predicted = self._motion_model.predict_motion(self._measured_ns, timing.time_ns)

        timing_sigma = timing.relative_sigma * timing.interval_s * NS_PER_S / unmeasured_ns
        predicted = add_timing_error(predicted, timing_sigma)
        last_measurement = self._integrator.last_measurement
        prior = last_measurement.compose_with(predicted)
        prediction = self._preprocessor.predict_motion(keyframe.frame, frame)
        result = self._estimator.estimate_motion(keyframe, frame, prediction, prior)
        if result.estimate is None:
            return result
        max_interval_s = unmeasured_ns / NS_PER_S * (1 + 2 * timing_sigma)
        context = MatchContext(
            last_measurement.motion, predicted, prior, max_interval_s, is_outage, timing.is_time_jump
        )
        if reason := self._monitor.find_rejection_reason(result, context):
            return TrackingResult(failure_reason=reason, prediction=prediction)
        if has_wheels and self._monitor.is_scale_unobservable(result):
            return replace(
                result, estimate=fuse_estimates(result.estimate, prior, self.config.estimation.chi2_threshold)
            )
        return result

    def _initialize_tracking(self, frame: ProcessedFrame, timing: StepTiming) -> Step:
        increment, state = MotionEstimate.create_identity(), State.INITIALIZING
        if timing.interval_s > 0:
            increment, state = self._extrapolate_pose(timing, 0.0 if timing.is_time_jump else self.settings.coast_time)
        self._monitor.reset_state(timing.time_ns, self._integrator.pose)
        self._insert_keyframe(frame, TrackingResult())
        if state is State.DEGRADED:
            return self._build_step(
                frame, timing, increment, state, TrackingResult(failure_reason=FailureReason.STALE_KEYFRAME)
            )
        return self._build_step(frame, timing, increment, State.INITIALIZING, TrackingResult())

    def _handle_failure(
        self, frame: ProcessedFrame, timing: StepTiming, change: ImageChange, result: TrackingResult
    ) -> Step:
        assert self._keyframe is not None
        if timing.is_time_jump:  # a recording has started again
            step = self._initialize_tracking(frame, timing)
            self._motion_model = self._create_motion_model()
            self._motion_model.set_clock_offset(self._clock.offset_ns)
            return step
        if self._repeat_detector.is_initial_repeat and not frame.is_blank:
            # The sensors' time offsets are still unknown, so they cannot overrule the images.
            predicted = self._motion_model.predict_motion(timing.previous_time_ns, timing.time_ns)
            increment = MotionEstimate(np.zeros(3), add_timing_error(predicted, 1.0).covariance)
            self._integrator.integrate_increment(increment)
            return self._build_step(frame, timing, increment, State.INITIALIZING, result)
        coast_s = 0.0 if change is ImageChange.AMBIGUOUS and not frame.is_blank else self.settings.coast_time
        increment, state = self._extrapolate_pose(timing, coast_s)
        # After a single failed match, the old keyframe is still the best reference.
        is_keyframe_obsolete = (
            self._measured_ns != timing.previous_time_ns
            or self._keyframe.frame.is_blank
            or self._clock.is_outage(timing.time_ns - self._measured_ns)
        )
        if is_keyframe_obsolete and change is ImageChange.MEASURABLE and not frame.is_blank:
            self._insert_keyframe(frame, result)
        return self._build_step(frame, timing, increment, state, result)

    def _extrapolate_pose(self, timing: StepTiming, coast_s: float) -> tuple[MotionEstimate, State]:
        extrapolation = self._motion_model.extrapolate_motion(timing.previous_time_ns, timing.time_ns, coast_s)
        self._integrator.integrate_increment(extrapolation.increment)
        return extrapolation.increment, State.DEGRADED if extrapolation.is_dead_reckoned else State.LOST

    def _insert_keyframe(self, frame: ProcessedFrame, result: TrackingResult) -> None:
        if self._keyframe and result.refinement:
            self._estimator.update_calibration(self._keyframe, frame, result.refinement)
        if (
            self._keyframe
            and not self._estimator.is_mount_confirmed
            and not (result.refinement and result.refinement.has_ground)
        ):
            self._mount_search.add_pair(self._keyframe.frame, frame)
        self._keyframe = self._estimator.create_keyframe(frame, result.refinement)
        self._measured_ns = frame.stamp_ns
        self._keyframe_selector.reset_state()
        self._integrator.insert_keyframe()
        if self.settings.scale_reference == "wheels":
            self._integrator.set_scale(self._sensors.get_wheel_reference_scale().value, self.mount.base_from_level)

    def _build_step(
        self,
        frame: ProcessedFrame | None,
        timing: StepTiming,
        increment: MotionEstimate,
        state: State,
        result: TrackingResult,
    ) -> Step:
        increment = self._integrator.apply_scale(increment)
        if timing.is_burst:
            increment = add_timing_error(increment, timing.relative_sigma)
        calibration = self._estimator.calibration.summary
        details = StepDetails(tilt_correction=self.tilt_correction, calibration=calibration)
        if frame:
            is_keyframe = self._keyframe is not None and self._keyframe.frame is frame
            details = build_step_details(self.virtual_camera, self.mount, frame, result, is_keyframe, calibration)
        return Step(
            stamp_ns=timing.stamp_ns,
            previous_stamp_ns=timing.previous_stamp_ns,
            motion=increment.motion,
            covariance=increment.covariance,
            state=state,
            pose=self._integrator.pose.copy(),
            pose_covariance=self._integrator.pose_covariance.copy(),
            reason=self._describe_failure(result.failure_reason),
            details=details,
            sensors=self._build_sensor_status(timing, result.estimate is not None),
            is_time_jump=timing.is_time_jump,
            capture_interval_s=timing.interval_s if timing.is_burst else None,
        )

    def _describe_failure(self, reason: FailureReason | None) -> str:
        if reason is None:
            return ""
        return reason.value if self._estimator.is_mount_confirmed else reason.value + self._mount_search.hint

    def _build_sensor_status(self, timing: StepTiming, is_measured: bool) -> SensorStatus | None:
        if not self._sensors.present_sensors:
            return None
        reference_height_m = self.mount.height_m if self.settings.scale_reference == "wheels" else None
        calibration = self._sensors.summarize_calibration(reference_height_m, self.config.biases.scale_sigma)
        start_s, end_s = map(self._motion_model.convert_to_stamp_s, (timing.previous_time_ns, timing.time_ns))
        return self._sensors.build_status(start_s, end_s, is_measured, calibration)


def _compute_parallax_per_height(camera: VirtualCamera) -> float:
    """Return the image motion in radians of the nearest visible ground, per camera height of translation."""
    lowest_row = np.flatnonzero(camera.panorama_mask.any(axis=1))[-1]
    return math.sin(float(panorama.compute_elevation(lowest_row))) ** 2
