"""Writes an image sequence with its calibration and ground truth, as an image directory or a bag."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bev_odom2_ros.core.types import Frame, GyroSample, WheelSample
from bev_odom2_ros.datasets.sidecar_files import CALIBRATION_FILENAME, GROUND_TRUTH_FILENAME
from bev_odom2_ros.formats import topics
from bev_odom2_ros.formats.bag_writer import BagWriter, create_bag
from bev_odom2_ros.formats.camera_calibration import write_calibration, write_mount
from bev_odom2_ros.formats.images import encode_jpeg
from bev_odom2_ros.formats.message_builder import MessageBuilder
from bev_odom2_ros.formats.motion_sensors import write_gyro_file, write_wheel_file
from bev_odom2_ros.formats.stamps import format_stamp
from bev_odom2_ros.formats.trajectories import format_tum_line
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.utils.arrays import Array

IMAGE_TOPIC = "/camera/image_raw"
WHEEL_TOPIC = "/wheel/odom"
IMU_TOPIC = "/imu/data"
WHEEL_FILENAME = "wheel_odometry.tum"
IMU_FILENAME = "imu.csv"
BASE_FRAME = "base_link"
OPTICAL_FRAME = "camera_optical"

Sample = tuple[Frame, Array]  # a grey frame, and the ground-truth (x, y, yaw) of the base


def _build_static_transforms(builder: MessageBuilder, stamp_ns: int, mount: Mount) -> Any:
    header = builder.build_header(stamp_ns, BASE_FRAME)
    camera_angles = rotations.to_angles(rotations.from_angles(0.0, 0.0, mount.yaw) @ mount.level_from_optical)
    camera_position = (mount.x_m, mount.y_m, mount.height_m)
    return builder.build_tf_message(
        [
            builder.build_transform_stamped(header, "base_footprint", (0, 0, 0), (0, 0, 0)),
            builder.build_transform_stamped(header, OPTICAL_FRAME, camera_position, camera_angles),
        ]
    )


def _build_image(builder: MessageBuilder, header: Any, grey: Array, encoding: str) -> Any:
    image = grey if encoding == "mono8" else cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if encoding == "jpeg":
        return builder.build_compressed_image(header, encode_jpeg(image))
    return builder.build_image(header, image)


def _write_motion_topics(
    bag: BagWriter, wheel_samples: Iterable[WheelSample], gyro_samples: Iterable[GyroSample]
) -> None:
    """A field that a wheel sample lacks stays at zero, as in a driver that does not fill it."""
    builder = bag.builder
    covariance = np.zeros((3, 3))
    for wheel in wheel_samples:
        pose = np.zeros(3) if wheel.pose is None else wheel.pose
        twist = np.zeros(3) if wheel.twist is None else wheel.twist
        header = builder.build_header(wheel.stamp_ns, "wheel_odom")
        odometry = builder.build_odometry(header, BASE_FRAME, pose, covariance, twist, covariance)
        bag.write_message(WHEEL_TOPIC, wheel.stamp_ns, odometry)
    for gyro in gyro_samples:
        imu = builder.build_imu(builder.build_header(gyro.stamp_ns, BASE_FRAME), (0, 0, gyro.yaw_rate))
        bag.write_message(IMU_TOPIC, gyro.stamp_ns, imu)


def write_bag(
    path: Path,
    camera: Camera,
    mount: Mount,
    samples: Iterable[Sample],
    encoding: str = "mono8",
    wheel_samples: Sequence[WheelSample] = (),
    gyro_samples: Sequence[GyroSample] = (),
) -> None:
    """Write a ROS 2 bag; `encoding` is mono8, rgb8 or jpeg."""
    camera_info_topic = topics.get_camera_info_topic(IMAGE_TOPIC)
    with create_bag(path) as bag:
        builder = bag.builder
        for index, (frame, pose) in enumerate(samples):
            stamp_ns = frame.stamp_ns
            header = builder.build_header(stamp_ns, OPTICAL_FRAME)
            if index == 0:
                bag.write_message("/tf_static", stamp_ns, _build_static_transforms(builder, stamp_ns, mount))
            bag.write_message(camera_info_topic, stamp_ns, builder.build_camera_info(header, camera))
            bag.write_message(IMAGE_TOPIC, stamp_ns, _build_image(builder, header, frame.image, encoding))
            ground_truth = builder.build_pose_stamped(builder.build_header(stamp_ns, "odom"), pose)
            bag.write_message(topics.GROUND_TRUTH_TOPIC, stamp_ns, ground_truth)
        _write_motion_topics(bag, wheel_samples, gyro_samples)


def write_image_directory(
    path: Path,
    camera: Camera,
    mount: Mount,
    samples: Iterable[Sample],
    suffix: str = ".png",
    wheel_samples: Sequence[WheelSample] = (),
    gyro_samples: Sequence[GyroSample] = (),
) -> None:
    (path / "images").mkdir(parents=True)
    write_calibration(path / CALIBRATION_FILENAME, camera)
    write_mount(path / "settings.yaml", mount)
    if wheel_samples:
        write_wheel_file(path / WHEEL_FILENAME, wheel_samples)
    if gyro_samples:
        write_gyro_file(path / IMU_FILENAME, gyro_samples)
    with (path / GROUND_TRUTH_FILENAME).open("w") as ground_truth_file:
        for frame, pose in samples:
            _, data = cv2.imencode(suffix, frame.image)
            (path / "images" / f"{format_stamp(frame.stamp_ns)}{suffix}").write_bytes(data.tobytes())
            ground_truth_file.write(format_tum_line(frame.stamp_ns, pose))
