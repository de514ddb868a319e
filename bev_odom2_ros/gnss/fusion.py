"""Fuses odometry and GNSS fixes into a global pose that continues through an outage of either.

UNINITIALIZED --first fix--> TRACKING --no fix fused for the timeout--> REACQUIRING
REACQUIRING --fixes pass the gate for REACQUISITION_NS--> TRACKING
TRACKING, REACQUIRING --a candidate track through the rejected fixes is confirmed--> TRACKING
any state --time jump or new clock offset--> UNINITIALIZED
"""

import cmath
import math
from collections import Counter, deque
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, SIGMAS_95, Fix, OdometrySample, is_time_jump
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.candidate_track import CandidateTrack
from bev_odom2_ros.gnss.clock_offset import ClockOffsetMonitor
from bev_odom2_ros.gnss.course_heading import CourseHeading
from bev_odom2_ros.gnss.filter_bank import GATE_SIGMAS, FilterBank
from bev_odom2_ros.gnss.fix_validator import FixValidator, RejectionReason
from bev_odom2_ros.gnss.odometry_buffer import HISTORY_DURATION_NS, OdometryBuffer, OdometryIncrement
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.gnss.state_space import IDENTITY_2D, FixObservation
from bev_odom2_ros.gnss.types import GnssEstimate, Mode
from bev_odom2_ros.utils.arrays import Array

REACQUISITION_NS = NS_PER_S
MAX_QUEUED_FIX_COUNT = 200
MIN_ODOMETRY_TIMEOUT_S = 1.0
MAX_KNOWN_YAW_SIGMA = 0.1
MAX_SCALE_UPDATE_YAW_SIGMA = 0.03  # the scale is observed together with the yaw, and about as accurately
BLEND_TIME_CONSTANT_S = 0.7  # corrections reach the output exponentially


class FusionState(Enum):
    UNINITIALIZED = auto()
    TRACKING = auto()
    REACQUIRING = auto()


@dataclass(frozen=True)
class _LocalFix:
    stamp_ns: int  # on the odometry's clock
    position: complex  # east + i north
    sigma_m: float
    is_sigma_reported: bool  # False: `default_sigma`, which the user states for the total error


class GnssFusion:
    """Takes both streams in order of arrival. A fix may be up to 3 s early or late."""

    def __init__(self, settings: GnssSettings | None = None) -> None:
        self.settings = settings = settings or GnssSettings()
        self.lever_arm = settings.lever_arm
        self.datum: Datum | None = None
        if settings.datum_latitude is not None and settings.datum_longitude is not None:
            self.datum = Datum(settings.datum_latitude, settings.datum_longitude)
        self.used_fix_count = 0
        self.rejection_counts = Counter[RejectionReason]()
        self._clock_offset_ns = round((settings.fix_time_offset or 0.0) * NS_PER_S)
        self._restart_streams()

    def _restart_streams(self) -> None:
        self.rejection_reason: RejectionReason | None = None  # of the last fix
        self.fix_lead_s = 0.0  # the last fix's stamp minus the odometry's
        self._odometry = OdometryBuffer()
        self._validator = FixValidator(self.settings)
        self._last_sample_ns: int | None = None
        self._fix_stamps_since_sample: deque[int] = deque(maxlen=MAX_QUEUED_FIX_COUNT)
        self._course: CourseHeading | None = None
        self._restart_filter()
        if self.settings.initial_heading is not None:
            self.set_initial_heading(math.radians(self.settings.initial_heading))

    def _restart_filter(self) -> None:
        self.state = FusionState.UNINITIALIZED
        self.filters = FilterBank()
        self.has_heading = False  # stays True once the heading was given or observed
        self.scale = 1.0  # true distance over odometry distance
        self._clock_monitor = ClockOffsetMonitor()
        self._queued_fixes: deque[_LocalFix] = deque(maxlen=MAX_QUEUED_FIX_COUNT)
        self._pending_inliers: list[_LocalFix] = []
        self._candidate: CandidateTrack | None = None
        self._last_fused_ns = 0
        self._last_processed_ns = 0
        self._path_length_at_fix_m = 0.0
        self._support_s = 0.0
        self._slow_bias_variance = 0.0
        self._blend_offset = np.zeros(3)
        self._is_blending_recovery = False

    @property
    def has_position(self) -> bool:
        return self.state is not FusionState.UNINITIALIZED

    @property
    def time_offset_s(self) -> float:
        """The total correction to the fixes' stamps."""
        return self._clock_offset_ns / NS_PER_S + self.filters.time_offset_s

    @property
    def is_odometry_faulty(self) -> bool:
        return self._odometry.is_measured and self.filters.fault_probability > 0.5

    def set_initial_heading(self, yaw: float, yaw_sigma: float = 0.0) -> None:
        """Set the present heading unless it is known. `yaw_sigma` is at least `initial_heading_sigma`."""
        if not self.has_heading:
            self.filters.reset_heading(yaw, max(yaw_sigma, math.radians(self.settings.initial_heading_sigma)), 1.0)
            self._blend_offset = np.zeros(3)
            self.has_heading = True

    def add_odometry(self, sample: OdometrySample) -> GnssEstimate | None:
        """Return None before the first fix, and for a sample that is out of order or not finite."""
        if not sample.is_valid:
            return None
        if self._last_sample_ns is not None and sample.stamp_ns > self._last_sample_ns:
            has_time_jumped = sample.stamp_ns < (self._odometry.stamp_ns or 0) - HISTORY_DURATION_NS
        else:
            has_time_jumped = is_time_jump(sample.stamp_ns, self._last_sample_ns)
        if has_time_jumped:
            self._restart_streams()
        self._fix_stamps_since_sample.clear()
        if self._odometry.stamp_ns is not None and sample.stamp_ns <= self._odometry.stamp_ns:
            return None
        self._last_sample_ns = sample.stamp_ns
        self._course = None
        if increment := self._odometry.add_sample(sample):
            self._predict_motion(increment)
        else:  # fixes from before the first sample do not indicate a clock offset
            while self._queued_fixes and self._queued_fixes[0].stamp_ns < sample.stamp_ns:
                self._queued_fixes.popleft()
        x, y, yaw = self._odometry.pose.tolist()
        self._clock_monitor.add_odometry(sample.stamp_ns, complex(x, y) + self.lever_arm * cmath.rect(1, yaw))
        self._reject_early_fixes(sample.stamp_ns)
        self._process_queued_fixes(sample.stamp_ns)
        return self._build_estimate(sample.stamp_ns)

    def add_fix(self, fix: Fix) -> GnssEstimate | None:
        """Return an estimate only while the odometry is silent."""
        stamp_ns = fix.stamp_ns + self._clock_offset_ns
        self._fix_stamps_since_sample.append(stamp_ns)
        if reason := self._validator.validate_fix(fix, self._odometry.path_length_m):
            self._reject_fix(reason)
        elif not self._validator.is_repeated:
            if self.datum is None:
                self.datum = Datum(fix.latitude, fix.longitude, fix.altitude if abs(fix.altitude) < 1e5 else 0.0)
            position = complex(*self.datum.to_plane(fix.latitude, fix.longitude))
            self._queued_fixes.append(_LocalFix(stamp_ns, position, self._validator.get_sigma(fix), fix.sigma_m > 0))
        elif self.state is FusionState.TRACKING and self._candidate is None and self._odometry.is_measured:
            self._last_fused_ns = max(self._last_fused_ns, min(stamp_ns, self._odometry.stamp_ns or 0))
        if self._odometry.stamp_ns is None:
            return None
        if self._has_odometry_timed_out(self._odometry.stamp_ns):
            return self._advance_without_odometry(stamp_ns)
        self._process_queued_fixes(self._odometry.stamp_ns)
        return None

    def _has_odometry_timed_out(self, filter_stamp_ns: int) -> bool:
        """Return whether a regular sequence of fixes has arrived for the timeout with no odometry in between."""
        stamps_ns = self._fix_stamps_since_sample
        if len(stamps_ns) < 2 or self.rejection_reason is RejectionReason.STAMP_AHEAD:
            return False
        timeout_ns = max(MIN_ODOMETRY_TIMEOUT_S, self._odometry.gap_threshold_s) * NS_PER_S
        is_regular = 0 < stamps_ns[-1] - stamps_ns[-2] <= self._validator.timeout_s * NS_PER_S
        is_silent = not self._odometry.is_measured or stamps_ns[-1] - stamps_ns[0] >= timeout_ns
        return is_regular and is_silent and stamps_ns[-1] > filter_stamp_ns

    def _advance_without_odometry(self, stamp_ns: int) -> GnssEstimate | None:
        self._course = self._course or CourseHeading(self._odometry.velocity)
        for next_ns in sorted({min(fix.stamp_ns, stamp_ns) for fix in self._queued_fixes} | {stamp_ns}):
            if next_ns > (self._odometry.stamp_ns or 0):
                self._predict_motion(self._odometry.advance_without_odometry(next_ns))
                self._process_queued_fixes(next_ns)
        heading = self._course.estimate_heading(*self.filters.compute_velocity())
        if heading and self._last_fused_ns == stamp_ns:
            self.filters.reset_heading(*heading, self.scale)
        return self._build_estimate(stamp_ns)

    def _predict_motion(self, increment: OdometryIncrement) -> None:
        self.filters.predict_motion(increment)
        if self._candidate:
            self._candidate.filters.predict_motion(increment)
        self._blend_offset *= math.exp(-increment.duration_s / BLEND_TIME_CONSTANT_S)

    def _reject_fix(self, reason: RejectionReason) -> None:
        self.rejection_reason = reason
        self.rejection_counts[reason] += 1

    def _reject_early_fixes(self, stamp_ns: int) -> None:
        for fix in [fix for fix in self._queued_fixes if fix.stamp_ns > stamp_ns + HISTORY_DURATION_NS]:
            self._queued_fixes.remove(fix)
            self.fix_lead_s = (fix.stamp_ns - stamp_ns) / NS_PER_S
            self._reject_fix(RejectionReason.STAMP_AHEAD)

    def _process_queued_fixes(self, stamp_ns: int) -> None:
        while self._queued_fixes and self._queued_fixes[0].stamp_ns <= stamp_ns:
            fix = self._queued_fixes.popleft()
            self.fix_lead_s = (fix.stamp_ns - stamp_ns) / NS_PER_S
            observation = self._build_observation(fix)
            if observation is None:
                self._reject_fix(RejectionReason.STAMP_BEHIND)
            elif offset_s := self._detect_clock_offset(fix):
                self._clock_offset_ns += round(offset_s * NS_PER_S)
                self._restart_filter()
            else:
                self._process_fix(fix, observation)

    def _detect_clock_offset(self, fix: _LocalFix) -> float:
        if self.settings.fix_time_offset is not None or not self._odometry.is_measured:
            return 0.0
        return self._clock_monitor.add_fix(fix.stamp_ns, fix.position)

    def _build_observation(self, fix: _LocalFix) -> FixObservation | None:
        """Return None if the fix precedes the odometry's history."""
        past_pose = self._odometry.interpolate_pose(fix.stamp_ns)
        if past_pose is None:
            return None
        x, y, yaw = se2.compute_relative_pose(self._odometry.pose, past_pose).tolist()
        return FixObservation(
            fix.position,
            fix.sigma_m,
            age_s=((self._odometry.stamp_ns or 0) - fix.stamp_ns) / NS_PER_S,
            base_offset=complex(x, y),
            lever_arm=self.lever_arm * cmath.rect(1, yaw),
            is_odometry_measured=self._odometry.is_measured,
        )

    def _process_fix(self, fix: _LocalFix, observation: FixObservation) -> None:
        """Run one step of the state machine."""
        timeout_ns = self._validator.timeout_s * NS_PER_S
        if fix.stamp_ns - self._last_processed_ns > timeout_ns:
            self._candidate = None
            self._pending_inliers.clear()
        self._last_processed_ns = fix.stamp_ns
        if self.state is FusionState.UNINITIALIZED:
            self.filters.reset_position(observation)
            self._enter_tracking(fix)
            return
        if fix.stamp_ns - self._last_fused_ns > timeout_ns:
            self.state = FusionState.REACQUIRING
        previous_pose, _ = self.filters.compute_pose()
        _, sigmas = self.filters.evaluate_fix(observation)
        if sigmas > GATE_SIGMAS:
            self._handle_outlier_fix(fix, observation)
        elif self.state is FusionState.REACQUIRING:
            self._validate_reacquired_fix(fix)
        else:
            self.filters.fuse_fix(observation, self._validator.period_s)
            self._enter_tracking(fix)
        self._absorb_correction(previous_pose)

    def _enter_tracking(self, fix: _LocalFix) -> None:
        self._is_blending_recovery |= self.state is FusionState.REACQUIRING
        self.state = FusionState.TRACKING
        self.rejection_reason = None
        self.used_fix_count += 1
        self._slow_bias_variance = self.filters.slow_bias_variance * fix.sigma_m**2 if fix.is_sigma_reported else 0.0
        self._last_fused_ns = max(self._last_fused_ns, fix.stamp_ns)
        self._path_length_at_fix_m = self._odometry.path_length_m
        self._support_s = self._support_s + self._validator.period_s if self.filters.nominal_probability > 0.5 else 0.0
        self._candidate = None
        self._pending_inliers.clear()

    def _validate_reacquired_fix(self, fix: _LocalFix) -> None:
        self._pending_inliers.append(fix)
        if fix.stamp_ns - self._pending_inliers[0].stamp_ns < REACQUISITION_NS:
            return
        self.used_fix_count += len(self._pending_inliers) - 1
        for observation in filter(None, map(self._build_observation, self._pending_inliers)):
            _, sigmas = self.filters.evaluate_fix(observation)
            if sigmas <= GATE_SIGMAS:
                self.filters.fuse_fix(observation, self._validator.period_s)
        self._enter_tracking(fix)

    def _handle_outlier_fix(self, fix: _LocalFix, observation: FixObservation) -> None:
        self._pending_inliers.clear()
        if self._candidate is None or not self._candidate.fuse_fix(observation, self._validator.period_s):
            dead_reckoning_m = self._odometry.path_length_m - self._path_length_at_fix_m
            self._candidate = CandidateTrack(self.filters, observation, dead_reckoning_m, self._support_s)
        if self._candidate.is_confirmed:
            self.filters = self._candidate.filters
            self._support_s = self._candidate.support_s
            self.state = FusionState.REACQUIRING
            self._enter_tracking(fix)
        else:
            self._reject_fix(RejectionReason.OUTLIER)

    def _absorb_correction(self, previous_pose: Array) -> None:
        """Keep the output continuous across a correction, and update what depends on a known heading."""
        pose, covariance = self.filters.compute_pose()
        is_heading_known = covariance[2, 2] < MAX_KNOWN_YAW_SIGMA**2
        if self.has_heading and self._odometry.is_measured:
            self._blend_offset += previous_pose - pose
            self._blend_offset[2] = se2.wrap_angle(self._blend_offset[2]) if is_heading_known else 0.0
        if is_heading_known and self._odometry.is_measured:
            self.has_heading = True
            if covariance[2, 2] < MAX_SCALE_UPDATE_YAW_SIGMA**2:
                self.scale = self.filters.scale

    def _build_estimate(self, stamp_ns: int) -> GnssEstimate | None:
        if not self.has_position or self.datum is None:
            return None
        pose, covariance = self.filters.compute_pose()
        covariance[:2, :2] += self._slow_bias_variance * IDENTITY_2D
        if self._candidate and self._candidate.contradicts_odometry:
            candidate_pose, candidate_covariance = self._candidate.filters.compute_pose()
            disagreement = candidate_pose[:2] - pose[:2]
            covariance[:2, :2] += np.outer(disagreement, disagreement) / 2
            covariance[2, 2] = max(covariance[2, 2], candidate_covariance[2, 2])
        offset = self._blend_offset
        self._is_blending_recovery &= offset[:2] @ offset[:2] > np.trace(covariance[:2, :2])
        pose += offset
        pose[2] = se2.wrap_angle(pose[2])
        covariance += np.outer(offset, offset)
        lateral_axis = np.array([-math.sin(pose[2]), math.cos(pose[2])])
        lateral_bound_m = SIGMAS_95 * math.sqrt(lateral_axis @ covariance[:2, :2] @ lateral_axis)
        outage_s = self._compute_outage_duration(stamp_ns)
        mode = self._classify_mode(stamp_ns, outage_s, lateral_bound_m)
        return GnssEstimate(stamp_ns, pose, covariance, self.datum, mode, lateral_bound_m, outage_s)

    def _is_recent(self, fix_stamp_ns: int, stamp_ns: int) -> bool:
        latency_s = min(max(-self.fix_lead_s, 0), HISTORY_DURATION_NS / NS_PER_S)
        return (stamp_ns - fix_stamp_ns) / NS_PER_S <= self._validator.timeout_s + latency_s

    def _compute_outage_duration(self, stamp_ns: int) -> float:
        if self.state is FusionState.TRACKING and self._is_recent(self._last_fused_ns, stamp_ns):
            return 0.0
        return (stamp_ns - self._last_fused_ns) / NS_PER_S

    def _classify_mode(self, stamp_ns: int, outage_s: float, lateral_bound_m: float) -> Mode:
        if outage_s and lateral_bound_m > self.settings.lateral_tolerance:
            return Mode.EXPIRED
        if not self.has_heading:
            return Mode.WAITING
        if not outage_s:
            return Mode.RECOVERING if self._is_blending_recovery else Mode.GNSS
        if self._pending_inliers and self._is_recent(self._last_processed_ns, stamp_ns):
            return Mode.RECOVERING
        return Mode.DEAD_RECKONING
