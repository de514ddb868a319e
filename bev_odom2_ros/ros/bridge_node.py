"""The node `gnss_bridge`: fuses odometry and fixes into a global pose, and broadcasts map -> odom."""

import math
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Imu, NavSatFix, NavSatStatus
from std_msgs.msg import String

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.types import NS_PER_S, OdometrySample
from bev_odom2_ros.formats import fixes, messages
from bev_odom2_ros.formats.topics import NAV_SAT_FIX_TYPE, ODOMETRY_TYPE
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.gnss.fix_validator import RejectionReason
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.gnss.types import GnssEstimate, Mode
from bev_odom2_ros.ros import node_runtime
from bev_odom2_ros.ros.diagnostics import ERROR, OK, WARN, DiagnosticsPublisher, NodeStatus, RateMonitor
from bev_odom2_ros.ros.geodetic_services import GeodeticServices
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.ros.subscriptions import POLL_PERIOD_S, MatchedSubscription
from bev_odom2_ros.utils.arrays import Array

if TYPE_CHECKING:
    from bev_odom2_ros.ros.transforms import TfInterface

ODOMETRY_TIMEOUT_S, FIX_TIMEOUT_S, ESTIMATE_TIMEOUT_S = 1.0, 3.0, 3.0
TRANSFORM_TOLERANCE_NS = NS_PER_S // 2  # map -> odom is post-dated, as AMCL's is, so that lookups at "now" succeed
QUEUE_DEPTH = 50
_LEVEL_BY_MODE = {Mode.GNSS: OK, Mode.EXPIRED: ERROR}


class BridgeNode:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._settings = settings = node_runtime.declare_settings(node, GnssSettings())
        self._fusion = GnssFusion(settings)
        self._fix_topic = node.resolve_topic_name(settings.fix_topic)
        self._odometry_topic = node.resolve_topic_name(settings.odometry_topic)
        self._heading_topic = node.resolve_topic_name(settings.heading_topic) if settings.heading_topic else ""
        self._fix_publisher = node.create_publisher(NavSatFix, "~/fix", QUEUE_DEPTH)
        self._odometry_publisher = node.create_publisher(Odometry, "~/odom", QUEUE_DEPTH)
        output_topics = {self._fix_publisher.topic_name, self._odometry_publisher.topic_name}
        if looped_topics := output_topics & {self._fix_topic, self._odometry_topic}:
            raise SettingsError(f"the bridge cannot subscribe to its own output: {', '.join(sorted(looped_topics))}")
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._mode_publisher = node.create_publisher(String, "~/mode", latched_qos)
        self._services = GeodeticServices(node)

        self._has_antenna_offset = settings.has_antenna_offset
        self._tf: TfInterface | None = None
        if settings.publish_tf or ((self._heading_topic or not self._has_antenna_offset) and find_spec("tf2_ros")):
            from bev_odom2_ros.ros import transforms

            self._tf = transforms.TfInterface(node, settings.map_frame, "odom")
        self._mode: Mode | None = None
        self._estimate: GnssEstimate | None = None
        self._estimate_time_ns = 0  # on the node's clock
        self._transform_stamp_ns = 0
        self._odom_from_base = np.zeros(3)
        self._base_frame = ""
        self._last_fix = NavSatFix(altitude=math.nan)
        self._fix_monitor = RateMonitor()
        self._odometry_monitor = RateMonitor()
        self._estimate_monitor = RateMonitor()

        self._fix_input = MatchedSubscription(node, {NAV_SAT_FIX_TYPE: NavSatFix}, self._on_fix, depth=QUEUE_DEPTH)
        self._odometry_input = MatchedSubscription(
            node, {ODOMETRY_TYPE: Odometry}, self._on_odometry, depth=QUEUE_DEPTH
        )
        self._heading_input = MatchedSubscription(node, {"sensor_msgs/msg/Imu": Imu}, self._on_imu, depth=1)
        node_runtime.create_steady_timer(node, POLL_PERIOD_S, self._on_timer)
        self._diagnostics = DiagnosticsPublisher(node, self._get_status)

    @property
    def _current_estimate(self) -> GnssEstimate | None:
        return self._estimate if self._estimate_monitor.seconds_since_last_event < ESTIMATE_TIMEOUT_S else None

    def _on_timer(self) -> None:
        self._fix_input.update_subscription(self._fix_topic)
        self._odometry_input.update_subscription(self._odometry_topic)
        self._heading_input.update_subscription("" if self._fusion.has_heading else self._heading_topic)
        self._services.set_datum(self._fusion.datum)
        self._publish_mode()
        if estimate := self._current_estimate:
            self._broadcast_transform(estimate, self._node.get_clock().now().nanoseconds - self._estimate_time_ns)

    def _lookup_sensor_pose(self, frame_id: str) -> Array | None:
        """Return `base_from_sensor` (4, 4), if TF has it."""
        if self._tf is None or not self._base_frame:
            return None
        return self._tf.lookup_transform(self._base_frame, messages.normalize_frame_id(frame_id))

    def _on_fix(self, message: NavSatFix) -> None:
        if not self._has_antenna_offset and (antenna := self._lookup_sensor_pose(message.header.frame_id)) is not None:
            self._fusion.lever_arm = complex(*messages.project_to_plane(antenna)[:2])
            self._has_antenna_offset = True
        fix = fixes.parse_fix_message(message)
        is_malformed = fix.status >= 0 and not fix.is_valid
        if is_malformed:
            self._diagnostics.report_event("a fix has no valid position, although its status is not NO_FIX")
        if fix.is_valid:
            self._fix_monitor.record_event()
            self._last_fix = message
        if estimate := self._fusion.add_fix(fix):
            if self._tf and (pose := self._tf.lookup_transform(self._tf.child_frame, self._base_frame)) is not None:
                self._odom_from_base = messages.project_to_plane(pose)
            self._publish_estimate(estimate, np.zeros(3), np.full(3, messages.UNMEASURED_VARIANCE))
        if not is_malformed and (self._current_estimate is None or self._mode is Mode.WAITING):
            self._forward_fix(message)

    def _forward_fix(self, message: NavSatFix) -> None:
        if not np.isfinite(message.position_covariance).all():
            message.position_covariance = np.zeros(9)
            message.position_covariance_type = NavSatFix.COVARIANCE_TYPE_UNKNOWN
        self._fix_publisher.publish(message)

    def _on_odometry(self, message: Odometry) -> None:
        sample = messages.parse_odometry(message)
        if sample is None or not sample.is_valid:
            self._diagnostics.report_event("a message of the odometry has no valid pose")
            return
        self._odometry_monitor.record_event()
        self._base_frame = messages.normalize_frame_id(message.child_frame_id)
        if self._tf:
            self._tf.child_frame = messages.normalize_frame_id(message.header.frame_id)
        if estimate := self._fusion.add_odometry(sample):
            self._odom_from_base = sample.pose
            self._publish_estimate(estimate, *self._scale_twist(message, sample))
        elif not self._fusion.has_position:
            self._estimate = None

    def _scale_twist(self, message: Odometry, sample: OdometrySample) -> tuple[Array, Array]:
        """Return the twist at the estimated scale, and its variances."""
        velocity = message.twist.twist
        scale = self._fusion.scale
        twist = np.array([velocity.linear.x * scale, velocity.linear.y * scale, velocity.angular.z])
        is_known = np.isfinite(twist) & (not self._fusion.is_odometry_faulty)
        variances = np.fmin(np.where(is_known, np.abs(sample.twist_variance), np.inf), messages.UNMEASURED_VARIANCE)
        return np.where(is_known, twist, 0.0), variances

    def _on_imu(self, message: Imu) -> None:
        if not self._base_frame:
            return
        orientation = message.orientation
        quaternion = np.array([orientation.x, orientation.y, orientation.z, orientation.w])
        variances = np.reshape(message.orientation_covariance, (3, 3)).diagonal()
        if not (0.5 < np.linalg.norm(quaternion) < 2 and 0 <= variances.min() <= variances.max() < math.inf):
            self._diagnostics.report_event(f"the Imu on {self._heading_topic} has no orientation")
            return
        frame = messages.normalize_frame_id(message.header.frame_id)
        is_aligned = self._tf is None or frame in ("", self._base_frame)
        base_from_imu = np.eye(4) if is_aligned else self._lookup_sensor_pose(frame)
        if base_from_imu is None:
            self._diagnostics.report_event(f"no initial heading: TF has no {self._base_frame} -> {frame}")
            return
        map_from_base = rotations.from_quaternion(quaternion) @ base_from_imu[:3, :3].T
        self._fusion.set_initial_heading(float(rotations.compute_yaw(map_from_base)), math.sqrt(variances.max()))

    def _publish_estimate(self, estimate: GnssEstimate, twist: Array, twist_variances: Array) -> None:
        if self._estimate is None or estimate.stamp_ns < self._estimate.stamp_ns:
            self._transform_stamp_ns = 0
        self._estimate = estimate
        self._estimate_time_ns = self._node.get_clock().now().nanoseconds
        self._estimate_monitor.record_event()
        self._publish_mode()
        header = MESSAGE_BUILDER.build_header(estimate.stamp_ns, self._settings.map_frame)
        self._odometry_publisher.publish(
            MESSAGE_BUILDER.build_odometry(
                header, self._base_frame, estimate.pose, estimate.covariance, twist, np.diag(twist_variances)
            )
        )
        if estimate.mode is not Mode.WAITING:
            self._fix_publisher.publish(self._build_fix_message(estimate))
        self._broadcast_transform(estimate, 0)

    def _broadcast_transform(self, estimate: GnssEstimate, age_ns: int) -> None:
        if self._tf is None or not self._settings.publish_tf:
            return
        age_ns = min(max(age_ns, 0), round(ESTIMATE_TIMEOUT_S * NS_PER_S))
        stamp_ns = estimate.stamp_ns + age_ns + TRANSFORM_TOLERANCE_NS
        self._transform_stamp_ns = max(stamp_ns, self._transform_stamp_ns + 1)
        map_from_odom = se2.compose_poses(estimate.pose, se2.invert_pose(self._odom_from_base))
        self._tf.broadcast_pose(self._transform_stamp_ns, map_from_odom)

    def _publish_mode(self) -> None:
        if estimate := self._current_estimate:
            mode = estimate.mode
        else:
            mode = Mode.WAITING if self._estimate is None else Mode.EXPIRED
        if mode is not self._mode:
            self._mode = mode
            self._mode_publisher.publish(String(data=mode.value))

    def _build_fix_message(self, estimate: GnssEstimate) -> NavSatFix:
        covariance = np.eye(3) * messages.UNMEASURED_VARIANCE
        covariance[:2, :2] = estimate.covariance[:2, :2]
        return MESSAGE_BUILDER.build_nav_sat_fix(
            MESSAGE_BUILDER.build_header(estimate.stamp_ns, self._base_frame),
            *estimate.compute_coordinates(),
            self._last_fix.altitude,
            covariance,
            NavSatStatus.STATUS_NO_FIX if estimate.mode is Mode.EXPIRED else NavSatStatus.STATUS_FIX,
            self._last_fix.status.service,
        )

    def _list_warnings(self) -> list[str]:
        fusion = self._fusion
        warnings = []
        if self._odometry_monitor.seconds_since_last_event > ODOMETRY_TIMEOUT_S:
            consequence = "the pose follows the fixes" if self._current_estimate else "fixes are only forwarded"
            warnings.append(f"no odometry on {self._odometry_topic}, so {consequence}")
        elif fusion.is_odometry_faulty:
            warnings.append("the odometry disagrees with the fixes, so the pose follows the fixes")
        reason = fusion.rejection_reason
        if reason in (RejectionReason.STAMP_AHEAD, RejectionReason.STAMP_BEHIND):
            offset_s = fusion.time_offset_s - fusion.fix_lead_s
            warnings.append(f"{reason.value}: set fix_time_offset to about {offset_s:.1f} (-18 for GPS time)")
        elif reason and self._mode is not Mode.GNSS:
            warnings.append(reason.value)
        elif self._fix_monitor.seconds_since_last_event > FIX_TIMEOUT_S:
            warnings.append(f"no fixes on {self._fix_topic}")
        elif self._mode is Mode.WAITING and self._current_estimate:
            warnings.append("the heading is unknown until the robot moves; set initial_heading or heading_topic")
        if self._tf and self._settings.publish_tf and (parent_frame := self._tf.conflicting_parent_frame):
            warnings.append(
                f"the TF broadcast from {self._settings.map_frame} is suppressed: "
                f"{self._tf.child_frame} already has the parent {parent_frame}"
            )
        return warnings

    def _get_status(self) -> NodeStatus:
        fusion = self._fusion
        mode = self._mode or Mode.WAITING
        antenna = f"({fusion.lever_arm.real:.2f}, {fusion.lever_arm.imag:.2f}) m"
        values: dict[str, object] = {
            "mode": mode.value,
            "fixes_used": fusion.used_fix_count,
            "fixes_rejected": fusion.rejection_counts.total(),
            "antenna": antenna if self._has_antenna_offset else f"{antenna}, assumed",
        }
        if fusion.datum:
            values["datum"] = f"{fusion.datum.latitude:.8f}, {fusion.datum.longitude:.8f}"
        if estimate := self._current_estimate:
            values |= {
                "outage_s": estimate.outage_s,
                "lateral_bound_m": estimate.lateral_bound_m,
                "heading_sigma_deg": math.degrees(math.sqrt(estimate.covariance[2, 2])),
                "scale": f"{fusion.scale:.4f}",
                "time_offset_s": f"{fusion.time_offset_s:.3f}",
            }
        warnings = self._list_warnings()
        level = max(_LEVEL_BY_MODE.get(mode, WARN), WARN if warnings else OK)
        return NodeStatus(level, "; ".join([mode.value, *warnings]), values)


def serve(node: Node) -> None:
    BridgeNode(node)  # its callbacks keep it alive
    rclpy.spin(node)
