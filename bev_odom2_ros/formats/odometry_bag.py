"""Writes odometry.mcap: a run's steps as the node would have published them."""

import tempfile
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.bag_writer import BagWriter, create_bag
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.formats.topics import ODOMETRY_TOPIC
from bev_odom2_ros.geometry import se2


def write_odometry_bag(path: Path, run: RunResults, settings: Settings) -> None:
    """Write a single MCAP file, which replaces `path` only when it is complete."""
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        bag_directory = Path(temporary_directory) / "bag"
        with create_bag(bag_directory, StoragePlugin.MCAP) as bag:
            _write_steps(bag, run, settings)
        next(bag_directory.glob("*.mcap")).replace(path)


def _write_steps(bag: BagWriter, run: RunResults, settings: Settings) -> None:
    """A `lost` step has no Odometry message, and has a transform only within `coast_time` of the last measurement."""
    steps = run.steps
    midpoints_s = steps.stamps_ns / NS_PER_S - (steps.stamps_ns - steps.previous_stamps_ns) / NS_PER_S / 2
    pose_indices = np.searchsorted(np.asarray(run.trajectory.stamps_s), midpoints_s)
    poses = run.trajectory.planar_poses[pose_indices]
    last_measured_ns = int(steps.previous_stamps_ns[0])
    for index, (stamp_ns, interval_s, is_measured) in enumerate(
        zip(steps.stamps_ns.tolist(), steps.intervals_s, steps.is_measured, strict=True)
    ):
        header = bag.builder.build_header(stamp_ns, settings.odom_frame)
        if is_measured:
            last_measured_ns = stamp_ns
        if stamp_ns - last_measured_ns <= settings.coast_time * NS_PER_S:
            transform = bag.builder.build_planar_transform(header, settings.base_frame, poses[index])
            bag.write_message("/tf", stamp_ns, bag.builder.build_tf_message([transform]))
        if is_measured:
            odometry = bag.builder.build_odometry(
                header,
                settings.base_frame,
                pose=poses[index],
                pose_covariance=np.diag(steps.pose_variances[index]),
                twist=se2.log(steps.motions[index]) / interval_s,
                twist_covariance=np.diag(steps.variances[index]) / interval_s**2,
            )
            bag.write_message(ODOMETRY_TOPIC, stamp_ns, odometry)
