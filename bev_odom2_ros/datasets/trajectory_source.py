"""Loads a trajectory from whatever a user names: a trajectory file, a GNSS file, or a topic of a bag."""

from pathlib import Path
from typing import NamedTuple

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.bag_poses import TRAJECTORY_TYPES, read_topic_trajectory
from bev_odom2_ros.formats import fixes, topics
from bev_odom2_ros.formats.bag_reader import Bag, list_storage_files, open_bag
from bev_odom2_ros.formats.trajectories import read_trajectory
from bev_odom2_ros.geometry.trajectory import Trajectory

DEFAULT_BASE_FRAMES = (Settings.base_frame, Settings.ground_frame)


class LoadedTrajectory(NamedTuple):
    trajectory: Trajectory
    is_truncated: bool = False  # the source is a truncated bag


def split_source(source: str | Path) -> tuple[Path, str]:
    """Split `BAG:/TOPIC` into the path and the topic. The topic is "" if `source` is only a path."""
    path_text, separator, topic = str(source).rpartition(":/")
    if separator and not Path(source).exists():
        return Path(path_text).expanduser(), "/" + topic
    return Path(source).expanduser(), ""


def _select_topic(bag: Bag, topic: str, default_topic: str) -> str:
    """Never select the default topic of the other role, which would compare a trajectory with itself."""
    all_topics = bag.find_topics(TRAJECTORY_TYPES)
    if not all_topics:
        raise RecordingError(f"{bag.path} has no Odometry, PoseStamped, Path, TF or NavSatFix topic")
    requested_topic = topic or default_topic
    if requested_topic in all_topics:
        return requested_topic
    excluded_topics = {topics.ODOMETRY_TOPIC, topics.GROUND_TRUTH_TOPIC, *bag.find_topics([topics.TF_TYPE])}
    candidates = [name for name in all_topics if name not in excluded_topics]
    if not topic and len(candidates) == 1:
        return candidates[0]
    raise RecordingError(
        f"{bag.path} has no poses on {requested_topic}: give {bag.path}:TOPIC with one of {', '.join(all_topics)}"
    )


def load_trajectory(
    source: str | Path,
    default_topic: str = topics.GROUND_TRUTH_TOPIC,
    require_planar: bool = True,
    base_frames: tuple[str, ...] = DEFAULT_BASE_FRAMES,
) -> LoadedTrajectory:
    """Load a file, `BAG:/TOPIC`, or a bag's `default_topic` or else its only pose topic."""
    path, topic = split_source(source)
    if list_storage_files(path):
        with open_bag(path) as bag:
            topic = _select_topic(bag, topic, default_topic)
            return LoadedTrajectory(read_topic_trajectory(bag, topic, base_frames, require_planar), bag.is_truncated)
    if topic:
        raise RecordingError(f"{path} is not a bag, so it has no topic {topic}")
    if fixes.is_fix_file(path):
        return LoadedTrajectory(fixes.read_reference_trajectory(path))
    return LoadedTrajectory(read_trajectory(path, require_planar))
