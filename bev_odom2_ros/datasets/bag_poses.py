"""Reads a trajectory from a topic of a bag."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import fixes, topics
from bev_odom2_ros.formats.bag_reader import Bag
from bev_odom2_ros.formats.messages import get_pose_values, get_stamp_ns, normalize_frame_id
from bev_odom2_ros.formats.trajectories import build_trajectory
from bev_odom2_ros.geometry.trajectory import Trajectory

_PATH_TYPE = "nav_msgs/msg/Path"
TRAJECTORY_TYPES = (
    topics.ODOMETRY_TYPE,
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
    _PATH_TYPE,
    topics.TF_TYPE,
    topics.NAV_SAT_FIX_TYPE,
)


def _is_base_frame(frame_id: str, base_frames: tuple[str, ...]) -> bool:
    frame = normalize_frame_id(frame_id)
    return frame in base_frames or frame.rpartition("/")[2] in base_frames


def _iterate_tf_poses(bag: Bag, topic: str, base_frames: tuple[str, ...]) -> Iterator[tuple[int, Any]]:
    """Yield the poses of the base in its parent; there must be only one such link."""
    links = set()
    for message in bag.read_messages(topic):
        for link in message.transforms:
            if _is_base_frame(link.child_frame_id, base_frames) and not _is_base_frame(
                link.header.frame_id, base_frames
            ):
                links.add(f"{normalize_frame_id(link.header.frame_id)} -> {normalize_frame_id(link.child_frame_id)}")
                yield get_stamp_ns(link), link.transform
    if len(links) > 1:
        raise RecordingError(
            f"{bag.path} has several trajectories on {topic} ({', '.join(sorted(links))}): give another topic"
        )


def _iterate_poses(bag: Bag, topic: str, base_frames: tuple[str, ...]) -> Iterator[tuple[int, Any]]:
    if bag.topic_types[topic] == topics.TF_TYPE:
        yield from _iterate_tf_poses(bag, topic, base_frames)
    elif bag.topic_types[topic] == _PATH_TYPE:
        longest_path = max(bag.read_messages(topic), key=lambda path: (len(path.poses), get_stamp_ns(path)))
        yield from ((get_stamp_ns(pose), pose.pose) for pose in longest_path.poses)
    else:
        for stamp_ns, message in bag.read_stamped_messages(topic):
            pose = message.transform if hasattr(message, "transform") else message.pose
            yield stamp_ns, getattr(pose, "pose", pose)


def read_topic_trajectory(
    bag: Bag, topic: str, base_frames: tuple[str, ...], require_planar: bool = True
) -> Trajectory:
    """On a TF topic, the trajectory is that of one of `base_frames` in its parent. Invalid poses are left out."""
    topic = bag.require_topic(topic, TRAJECTORY_TYPES, "--ground-truth a file or")
    if bag.topic_types[topic] == topics.NAV_SAT_FIX_TYPE:
        return fixes.convert_fixes_to_trajectory(map(fixes.parse_fix_message, bag.read_messages(topic)), topic)
    values = array("d")
    for stamp_ns, pose in _iterate_poses(bag, topic, base_frames):
        values.extend((stamp_ns / NS_PER_S, *get_pose_values(pose)))
    stamps_s, positions, quaternions = np.hsplit(np.reshape(values, (-1, 8)), [1, 4])
    norms = np.linalg.norm(quaternions, axis=1)
    valid_rows = np.flatnonzero(np.isfinite(positions).all(axis=1) & np.isfinite(norms) & (norms > 0))
    if len(valid_rows) < 2:
        raise RecordingError(f"{bag.path} has fewer than two valid poses of {base_frames[0]} on {topic}")
    rows = valid_rows[np.argsort(stamps_s.ravel()[valid_rows], kind="stable")]
    poses = np.hstack([positions[rows], quaternions[rows] / norms[rows, None]])
    return build_trajectory(stamps_s.ravel()[rows], poses, f"{topic} in {bag.path}", require_planar)
