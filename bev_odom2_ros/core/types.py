"""What goes into the odometer and what comes out."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from bev_odom2_ros.utils.arrays import Array

NS_PER_S = 1_000_000_000
TIME_JUMP_NS = NS_PER_S // 2  # a stamp that is further back than this is a new clock, not a late message
SIGMAS_95 = 1.96
MAX_COORDINATE = 1e9  # metres or radians; UTM stays well below


def is_time_jump(stamp_ns: int, last_ns: int | None) -> bool:
    """Whether the clock has started again, as when a bag loops. A stamp of zero is no clock at all."""
    return last_ns is not None and 0 < stamp_ns < last_ns - TIME_JUMP_NS


class State(str, Enum):
    INITIALIZING = "initializing"  # the first frame, and the next ones while they may be repeats of it
    TRACKING = "tracking"
    STATIONARY = "stationary"
    DEGRADED = "degraded"  # measured by one source only, or without seeing the ground
    LOST = "lost"  # not measured: the motion is a prediction

    @property
    def is_measured(self) -> bool:
        return self not in (State.INITIALIZING, State.LOST)


@dataclass(frozen=True)
class Frame:
    stamp_ns: int
    image: Array  # 8-bit: grey (height, width), or RGB (height, width, 3), which only imported models use


@dataclass(frozen=True)
class WheelSample:
    """One wheel odometry message of the base. The pose is used if it is given and changes, and otherwise the twist."""

    stamp_ns: int
    pose: Array | None = None  # x, y, yaw in any fixed frame
    twist: Array | None = None  # vx, vy and the yaw rate, in the base's axes


@dataclass(frozen=True)
class GyroSample:
    stamp_ns: int
    yaw_rate: float  # rad/s about the base's z axis


class SlipState(str, Enum):
    UNKNOWN = "unknown"  # the wheels or the camera give no measurement
    NONE = "none"
    SLIPPING = "slipping"  # the wheels spin or skid
    STUCK = "stuck"  # the wheels turn, but the base does not move
    PUSHED = "pushed"  # the base moves, but the wheels do not turn


class InputState(str, Enum):
    ABSENT = "absent"  # no sample was ever added
    SILENT = "silent"  # no valid sample covers this step
    INCONSISTENT = "inconsistent"  # it contradicts the camera, and is ignored
    ACTIVE = "active"


class CalibratedValue(NamedTuple):
    value: float
    sigma: float


@dataclass(frozen=True)
class SensorStatus:
    """The wheels and the gyro at one step. docs/sensors.md defines the keys of `calibration`."""

    wheel_state: InputState
    gyro_state: InputState
    slip_state: SlipState
    slip_ratio: float  # (wheel speed - true speed) / the larger one: 1 is stuck, -1 is pushed, NaN is unknown
    calibration: dict[str, CalibratedValue]


@dataclass(frozen=True)
class CameraCalibration:
    """What has been learned about the camera so far. Angles are radians to add to the mount's."""

    pitch_correction: float = 0.0
    roll_correction: float = 0.0
    yaw_correction: float = 0.0
    readout_s: float = 0.0  # from the first to the last image row; 0 for a global shutter
    readout_sigma_s: float = 0.0
    focal_correction: float = 0.0  # relative
    radial_correction: float = 0.0  # to add to the first radial coefficient


@dataclass(frozen=True)
class RefinementDetails:
    """The geometric refinement behind a step. Lengths are camera heights unless a name says otherwise."""

    camera_motion: Array  # dx, dy, dyaw of the camera since the keyframe
    ground_normal_xy: Array  # (2,): in the keyframe's level axes, the upward normal is parallel to (x, y, 1)
    ground_points_m: Array  # (n, 2) in the base's current axes: the patches that set the scale
    landmark_rays: Array  # (m, 3) unit rays in the current level axes
    landmark_inverse_ranges: Array  # (m,)


@dataclass(frozen=True)
class StepDetails:
    """Intermediate results, for diagnostics, visualisation and training labels. They may change between releases."""

    is_keyframe: bool = False  # whether this frame became the keyframe
    tilt_correction: tuple[float, float] = (0.0, 0.0)  # radians to add to the mount's pitch and roll
    calibration: CameraCalibration = field(default_factory=CameraCalibration)
    stage_seconds: dict[str, float] = field(default_factory=dict)  # processing time of this frame, by stage
    camera_rotation: Array | None = None  # (3, 3) since the keyframe, in its level axes; None unless measured
    camera_translation: Array | None = None  # (3,) likewise; only its direction is final
    bev_flow: Array | None = None  # (2, side, side) from the network
    bev_weights: Array | None = None  # (1, side, side)
    refinement: RefinementDetails | None = None


@dataclass(frozen=True)
class Step:
    """The base's motion between two frames, and where that leaves it. Metres and radians."""

    stamp_ns: int
    previous_stamp_ns: int
    motion: Array  # dx, dy, dyaw in the base's axes at the previous frame
    covariance: Array  # (3, 3)
    state: State
    pose: Array  # x, y, yaw in the odometry frame
    pose_covariance: Array  # (3, 3)
    reason: str = ""  # why the state is `degraded` or `lost`
    details: StepDetails = field(default_factory=StepDetails, repr=False, compare=False)
    sensors: SensorStatus | None = None  # None until a wheel or gyro sample is added
    is_time_jump: bool = False  # the clock went back, so `stamp_ns` precedes the previous step's
    capture_interval_s: float | None = None  # estimated, if frames are stamped in bursts

    @property
    def interval_s(self) -> float:
        """The duration of `motion`."""
        if self.capture_interval_s is not None:
            return self.capture_interval_s
        return (self.stamp_ns - self.previous_stamp_ns) / NS_PER_S


@dataclass(frozen=True)
class OdometrySample:
    """One message of any odometry source."""

    stamp_ns: int
    pose: Array  # x, y, yaw
    twist_variance: Array  # of vx, vy and the yaw rate

    @property
    def is_valid(self) -> bool:
        return all(abs(value) < MAX_COORDINATE for value in self.pose.tolist())


@dataclass(frozen=True)
class Fix:
    """What a GNSS receiver reported, in degrees and metres on WGS-84. NaN means not known."""

    stamp_ns: int
    latitude: float
    longitude: float
    altitude: float = math.nan
    sigma_m: float = math.nan  # horizontal, per axis
    status: int = 0  # NavSatStatus: negative is no fix

    @property
    def is_valid(self) -> bool:
        """Receivers without a fix also report (0, 0), which is open sea."""
        is_in_range = abs(self.latitude) <= 90 and abs(self.longitude) <= 360
        return self.status >= 0 and is_in_range and (self.latitude, self.longitude) != (0, 0)
