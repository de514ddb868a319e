"""The odometry node's TF output: which link it broadcasts, and when."""

import threading
from typing import TYPE_CHECKING

from rclpy.node import Node

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, State, Step, is_time_jump
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.ros.pose_predictor import PosePredictor
from bev_odom2_ros.utils.arrays import Array

if TYPE_CHECKING:
    from bev_odom2_ros.ros.transforms import TfInterface

MIN_LEAD_TIME_S = 0.1  # TF is stamped this far ahead, so that a lookup at the current time needs no extrapolation
MAX_STAMP_AGE_S = 2.0  # beyond this, in either direction, the stamps are not on the node's clock


class TfOutput:
    """Broadcasts a predicted pose at `tf_rate`, or each step at its stamp if the stamps are on another clock."""

    def __init__(self, node: Node, settings: Settings, tf_interface: "TfInterface") -> None:
        self._settings = settings
        self._tf = tf_interface
        self._clock = node.get_clock()
        self._logger = node.get_logger()
        self._lock = threading.Lock()
        self._predictor = PosePredictor(settings.coast_time)
        self._last_measured_ns = 0
        self._last_predicted_ns = 0
        if settings.tf_rate:
            self._lead_time_ns = round(max(MIN_LEAD_TIME_S, 2 / settings.tf_rate) * NS_PER_S)
            node.create_timer(1 / settings.tf_rate, self._broadcast_prediction)

    def add_step(self, step: Step) -> None:
        with self._lock:
            if step.state is not State.LOST:
                self._last_measured_ns = step.stamp_ns
            now_ns = self._clock.now().nanoseconds
            if self._settings.tf_rate and self._is_on_node_clock(step.stamp_ns, now_ns):
                self._predictor.add_step(step, now_ns)
                return
            self._predictor.clear_prediction()
            if step.stamp_ns - self._last_measured_ns <= self._settings.coast_time * NS_PER_S:
                self._broadcast_pose(step.stamp_ns, step.pose)

    def stop_prediction(self) -> None:
        """Broadcast nothing until the next step."""
        with self._lock:
            self._predictor.clear_prediction()

    def get_conflict_warning(self) -> str:
        """Return "" unless another node has given the child frame a parent."""
        with self._lock:
            self._select_child_frame()
            other_parent = self._tf.conflicting_parent_frame
            parent, child = self._tf.parent_frame, self._tf.child_frame
        if not other_parent:
            return ""
        hint = "publish_tf:=false"
        if other_parent != parent:
            hint = f"base_frame:={other_parent}, invert_tf:=true or {hint}"
        return f"TF {parent} -> {child} is suppressed, as another node published {other_parent} -> {child}: set {hint}"

    def _is_on_node_clock(self, stamp_ns: int, now_ns: int) -> bool:
        age_s = (now_ns - stamp_ns) / NS_PER_S
        if abs(age_s) <= MAX_STAMP_AGE_S:
            return True
        self._logger.warning(
            f"the stamp is {age_s:.1f} s older than the node's clock, so TF is broadcast once per image and lookups at "
            "the current time fail: set use_sim_time or camera_time_offset, or synchronise the clocks",
            once=True,
        )
        return False

    def _broadcast_prediction(self) -> None:
        with self._lock:
            now_ns = self._clock.now().nanoseconds
            stamp_ns = now_ns + self._lead_time_ns
            if stamp_ns <= self._last_predicted_ns and not is_time_jump(stamp_ns, self._last_predicted_ns):
                return
            pose = self._predictor.predict_pose(stamp_ns, now_ns)
            if pose is not None:
                self._last_predicted_ns = stamp_ns
                self._broadcast_pose(stamp_ns, pose)

    def _select_child_frame(self) -> None:
        settings = self._settings
        if not settings.invert_tf:
            self._tf.child_frame = self._tf.frame_tree.find_robot_root(settings.base_frame, settings.odom_frame)

    def _broadcast_pose(self, stamp_ns: int, odom_from_base: Array) -> None:
        self._select_child_frame()
        if self._settings.invert_tf:
            self._tf.broadcast_pose(stamp_ns, se2.invert_pose(odom_from_base))
        elif self._tf.child_frame == self._settings.base_frame:
            self._tf.broadcast_pose(stamp_ns, odom_from_base)
        else:
            base_from_root = self._tf.lookup_transform(self._settings.base_frame, self._tf.child_frame)
            if base_from_root is not None:
                odom_from_root = se2.compose_poses(odom_from_base, messages.project_to_plane(base_from_root))
                self._tf.broadcast_pose(stamp_ns, odom_from_root)
