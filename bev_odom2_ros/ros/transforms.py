"""All use of tf2_ros. This module is imported only if TF is needed."""

from collections import deque
from collections.abc import Callable

import tf2_ros
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from rclpy.time import Time

from bev_odom2_ros.formats import messages
from bev_odom2_ros.ros.frame_tree import FrameTree
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.utils.arrays import Array

StaticBroadcaster = tf2_ros.StaticTransformBroadcaster
TransformCallback = Callable[[TransformStamped, bool], None]  # the transform, and whether it is static


class _ObservedBuffer(tf2_ros.Buffer):  # type: ignore[misc]
    def __init__(self, on_transform: TransformCallback) -> None:
        super().__init__()
        self._on_transform = on_transform

    def set_transform(self, transform: TransformStamped, authority: str) -> None:
        super().set_transform(transform, authority)
        self._on_transform(transform, False)

    def set_transform_static(self, transform: TransformStamped, authority: str) -> None:
        super().set_transform_static(transform, authority)
        self._on_transform(transform, True)


class TfInterface:
    """Looks up transforms, and broadcasts one link unless another node has given its child frame a parent."""

    def __init__(
        self, node: Node, parent_frame: str, child_frame: str, on_transform: TransformCallback | None = None
    ) -> None:
        """`on_transform` receives other nodes' transforms."""
        self._transform_callback = on_transform
        self.parent_frame = parent_frame
        self.child_frame = child_frame
        self.frame_tree = FrameTree()
        self._sent_signatures: deque[tuple[int, str, float]] = deque(maxlen=500)
        self._buffer = _ObservedBuffer(self._on_transform)
        self._listener = tf2_ros.TransformListener(self._buffer, node)
        self._broadcaster = tf2_ros.TransformBroadcaster(node)

    @property
    def conflicting_parent_frame(self) -> str:
        """The parent that another node has given `child_frame`, or ""."""
        return self.frame_tree.get_parent_frame(self.child_frame)

    def lookup_transform(self, target_frame: str, source_frame: str) -> Array | None:
        """Return the latest (4, 4) `target_from_source`, or None if the frames are not connected."""
        try:
            return messages.parse_pose(self._buffer.lookup_transform(target_frame, source_frame, Time()).transform)
        except tf2_ros.TransformException:
            return None

    def broadcast_pose(self, stamp_ns: int, pose: Array) -> None:
        if self.conflicting_parent_frame:
            return
        header = MESSAGE_BUILDER.build_header(stamp_ns, self.parent_frame)
        transform = MESSAGE_BUILDER.build_planar_transform(header, self.child_frame, pose)
        self._sent_signatures.appendleft(_get_signature(transform))
        self._broadcaster.sendTransform(transform)

    def clear_buffer(self) -> None:
        """Call this after a backward time jump, which Humble's buffer does not detect."""
        self._buffer.clear()

    def _on_transform(self, transform: TransformStamped, is_static: bool) -> None:
        parent_frame = messages.normalize_frame_id(transform.header.frame_id)
        child_frame = messages.normalize_frame_id(transform.child_frame_id)
        if parent_frame != self.parent_frame or _get_signature(transform) not in self._sent_signatures:
            self.frame_tree.add_link(parent_frame, child_frame, is_static)
            if self._transform_callback:
                self._transform_callback(transform, is_static)


def _get_signature(transform: TransformStamped) -> tuple[int, str, float]:
    """Return a key that identifies this node's own messages when it receives them back."""
    return messages.get_stamp_ns(transform), transform.child_frame_id, transform.transform.translation.x
