"""Builds ROS messages, with the message classes of either rclpy or rosbags."""

import array
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.messages import expand_covariance_to_6x6
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.utils.arrays import Array

_POINT_FIELD_FLOAT32 = 7
_COVARIANCE_TYPE_KNOWN = 3
_SERVICE_GPS = 1
_ESTIMATE_MISSING = -1.0  # first covariance element of an Imu field that is not measured


@cache
def import_message_class(type_name: str) -> Any:
    """Return the rclpy class of a type such as `std_msgs/msg/Header`; raise ImportError or AttributeError."""
    package, _, class_name = type_name.rpartition("/")
    return getattr(import_module(package.replace("/", ".")), class_name)


def _convert_to_stdlib_array(values: Array) -> "array.array[Any]":
    """Return the only sequence type that rclpy accepts without checking each element in Python."""
    return array.array(values.dtype.char, values.tobytes())


class MessageBuilder:
    """One method per message type. A planar pose is (x, y, yaw), and a planar twist is (vx, vy, yaw rate).

    Every field is passed by keyword, because rosbags has no defaults and rclpy has no positional arguments. Scalars
    are converted to Python types, because ROS 2 Humble rejects NumPy's.
    """

    def __init__(self, get_message_class: Callable[[str], Any], convert_sequence: Callable[[Array], Any]) -> None:
        self._get_message_class = get_message_class
        self._convert_sequence = convert_sequence

    @classmethod
    def for_rclpy(cls) -> "MessageBuilder":
        """The message packages are imported on first use."""
        return cls(import_message_class, _convert_to_stdlib_array)

    @classmethod
    def for_rosbags(cls, typestore: Any) -> "MessageBuilder":
        return cls(typestore.types.__getitem__, np.ravel)

    def build_message(self, type_name: str, /, **fields: Any) -> Any:
        """Build a message from its short type name, such as `geometry_msgs/Point`."""
        return self._get_message_class(type_name.replace("/", "/msg/"))(**fields)

    def build_time(self, stamp_ns: int) -> Any:
        seconds, nanoseconds = divmod(int(stamp_ns), NS_PER_S)
        return self.build_message("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)

    def build_header(self, stamp_ns: int, frame_id: str) -> Any:
        return self.build_message("std_msgs/Header", stamp=self.build_time(stamp_ns), frame_id=frame_id)

    def _build_vector(self, values: Iterable[float], type_name: str = "geometry_msgs/Vector3") -> Any:
        x, y, z = map(float, values)
        return self.build_message(type_name, x=x, y=y, z=z)

    def _build_quaternion(self, roll_pitch_yaw: Iterable[float]) -> Any:
        x, y, z, w = rotations.quaternion_from_angles(*roll_pitch_yaw)
        return self.build_message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)

    def build_pose(self, pose: Array) -> Any:
        x, y, yaw = pose
        position = self._build_vector((x, y, 0), "geometry_msgs/Point")
        orientation = self._build_quaternion((0, 0, yaw))
        return self.build_message("geometry_msgs/Pose", position=position, orientation=orientation)

    def build_pose_stamped(self, header: Any, pose: Array) -> Any:
        return self.build_message("geometry_msgs/PoseStamped", header=header, pose=self.build_pose(pose))

    def build_path(self, header: Any, stamped_poses: Iterable[Any]) -> Any:
        return self.build_message("nav_msgs/Path", header=header, poses=list(stamped_poses))

    def build_transform_stamped(
        self, header: Any, child_frame_id: str, translation: Iterable[float], roll_pitch_yaw: Iterable[float]
    ) -> Any:
        transform = self.build_message(
            "geometry_msgs/Transform",
            translation=self._build_vector(translation),
            rotation=self._build_quaternion(roll_pitch_yaw),
        )
        return self.build_message(
            "geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame_id, transform=transform
        )

    def build_planar_transform(self, header: Any, child_frame_id: str, pose: Array) -> Any:
        x, y, yaw = pose
        return self.build_transform_stamped(header, child_frame_id, (x, y, 0), (0, 0, yaw))

    def build_tf_message(self, transforms: Iterable[Any]) -> Any:
        return self.build_message("tf2_msgs/TFMessage", transforms=list(transforms))

    def build_odometry(
        self,
        header: Any,
        child_frame_id: str,
        pose: Array,
        pose_covariance: Array,
        twist: Array,
        twist_covariance: Array,
    ) -> Any:
        """Build an Odometry message from a planar pose and twist with their (3, 3) covariances."""
        vx, vy, yaw_rate = twist
        velocity = self.build_message(
            "geometry_msgs/Twist", linear=self._build_vector((vx, vy, 0)), angular=self._build_vector((0, 0, yaw_rate))
        )
        pose_field = self.build_message(
            "geometry_msgs/PoseWithCovariance",
            pose=self.build_pose(pose),
            covariance=expand_covariance_to_6x6(pose_covariance),
        )
        twist_field = self.build_message(
            "geometry_msgs/TwistWithCovariance", twist=velocity, covariance=expand_covariance_to_6x6(twist_covariance)
        )
        return self.build_message(
            "nav_msgs/Odometry", header=header, child_frame_id=child_frame_id, pose=pose_field, twist=twist_field
        )

    def build_imu(self, header: Any, angular_velocity: Iterable[float]) -> Any:
        """Build the Imu message of a gyro, without orientation and acceleration."""
        missing_covariance = np.array([_ESTIMATE_MISSING, *np.zeros(8)])
        return self.build_message(
            "sensor_msgs/Imu",
            header=header,
            orientation=self._build_quaternion((0, 0, 0)),
            orientation_covariance=missing_covariance,
            angular_velocity=self._build_vector(angular_velocity),
            angular_velocity_covariance=np.zeros(9),
            linear_acceleration=self._build_vector((0, 0, 0)),
            linear_acceleration_covariance=missing_covariance,
        )

    def build_nav_sat_fix(
        self,
        header: Any,
        latitude: float,
        longitude: float,
        altitude: float,
        covariance: Array,
        status: int = 0,
        service: int = _SERVICE_GPS,
    ) -> Any:
        """Build a NavSatFix message; `covariance` is (3, 3) in east, north and up, in square metres."""
        return self.build_message(
            "sensor_msgs/NavSatFix",
            header=header,
            status=self.build_message("sensor_msgs/NavSatStatus", status=int(status), service=int(service)),
            latitude=float(latitude),
            longitude=float(longitude),
            altitude=float(altitude),
            position_covariance=np.array(covariance, float).ravel(),
            position_covariance_type=_COVARIANCE_TYPE_KNOWN,
        )

    def build_image(self, header: Any, image: Array) -> Any:
        """Build a mono8 Image from (height, width) pixels, or an rgb8 Image from (height, width, 3)."""
        height, width = image.shape[:2]
        return self.build_message(
            "sensor_msgs/Image",
            header=header,
            height=height,
            width=width,
            encoding="mono8" if image.ndim == 2 else "rgb8",
            is_bigendian=0,
            step=image.size // height,
            data=self._convert_sequence(image),
        )

    def build_compressed_image(self, header: Any, data: Array, image_format: str = "jpeg") -> Any:
        """Build a CompressedImage from the uint8 `data` of an encoded image."""
        return self.build_message(
            "sensor_msgs/CompressedImage", header=header, format=image_format, data=self._convert_sequence(data)
        )

    def build_camera_info(self, header: Any, camera: Camera) -> Any:
        full_image = self.build_message(
            "sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
        )
        return self.build_message(
            "sensor_msgs/CameraInfo",
            header=header,
            height=camera.height,
            width=camera.width,
            distortion_model=camera.lens,
            d=self._convert_sequence(np.array(camera.distortion or np.zeros(5), float)),
            k=camera.matrix.ravel(),
            r=np.eye(3).ravel(),
            p=(camera.matrix @ np.eye(3, 4)).ravel(),
            binning_x=0,
            binning_y=0,
            roi=full_image,
        )

    def build_point_cloud(self, header: Any, points: Array) -> Any:
        """Build a PointCloud2 from `points` (n, 3), or from (n, 2) with z = 0."""
        coordinates = np.zeros((len(points), 3), "<f4")
        coordinates[:, : points.shape[1]] = points
        fields = [
            self.build_message(
                "sensor_msgs/PointField",
                name=axis,
                offset=index * coordinates.itemsize,
                datatype=_POINT_FIELD_FLOAT32,
                count=1,
            )
            for index, axis in enumerate("xyz")
        ]
        return self.build_message(
            "sensor_msgs/PointCloud2",
            header=header,
            height=1,
            width=len(points),
            fields=fields,
            is_bigendian=False,
            point_step=3 * coordinates.itemsize,
            row_step=coordinates.nbytes,
            data=self._convert_sequence(coordinates.ravel().view(np.uint8)),
            is_dense=True,
        )
