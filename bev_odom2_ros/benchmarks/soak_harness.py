"""The soak's simulated robot: a camera, wheels, a gyro and a GNSS receiver on an endless sequence."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from nav_msgs.msg import Odometry
from nav_msgs.msg import Path as PathMessage
from sensor_msgs.msg import CameraInfo, Image, Imu, NavSatFix

from bev_odom2_ros.benchmarks import node_harness
from bev_odom2_ros.benchmarks.looped_sequence import FRAME_INTERVAL_NS, get_looped_sequence
from bev_odom2_ros.core.errors import OdometryError
from bev_odom2_ros.core.types import NS_PER_S, Fix, Frame
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.simulation.sequence import FIRST_STAMP_NS
from bev_odom2_ros.utils.arrays import Array

IMAGE_SIZE = (320, 240)
FIX_TOPIC = "/fix"
WHEEL_TOPIC = "/wheel/odom"
IMU_TOPIC = "/imu/data"
GYRO_SAMPLES_PER_FRAME = 4
INJECTED_FRAME = "injected_fault"  # child_frame_id of invalid odometry that the soak itself publishes
FRAMES_PER_FIX = 2
FIX_SIGMA_M = 0.3
RESPONSE_TIMEOUT_S = 0.5  # multiplied by the number of the attempt, so that a slow machine can catch up
MAX_TIMEOUT_COUNT = 15  # in a row; an initializing or lost frame produces no odometry
RECOVERY_FRAME_COUNT = 3
MAX_SPEED = 100.0  # m/s; the simulated car reaches 7
_DATUM = Datum(49.0, 8.4)


@dataclass(frozen=True)
class SoakInterval:
    """Measurements over a run of frames without faults."""

    frame_count: int  # since the start of the soak
    median_latency_ms: float
    p99_latency_ms: float
    cpu_time_ms: float  # per frame, of both nodes; unlike the latency, it hardly depends on the machine's load
    memory_mb: tuple[float, ...]  # anonymous memory of the odometry node and of the bridge


def find_invalid_field(message: Any) -> str:
    """Return the name of an implausible field of a NavSatFix or Odometry message, or ""."""
    if isinstance(message, NavSatFix):
        is_near = abs(message.latitude - _DATUM.latitude) < 1 and abs(message.longitude - _DATUM.longitude) < 1
        is_valid = is_near and np.isfinite(message.position_covariance).all()
        return "" if message.status.status < 0 or is_valid else "fix"
    if message.child_frame_id == INJECTED_FRAME:
        return ""
    if messages.parse_planar_pose(message.pose) is None:
        return "pose"
    twist = message.twist.twist
    if not math.hypot(twist.linear.x, twist.linear.y, twist.angular.z) < MAX_SPEED:
        return "twist"
    covariances = np.reshape([message.pose.covariance, message.twist.covariance], (2, 6, 6))
    return "" if np.isfinite(covariances).all() and np.linalg.eigvalsh(covariances).min() > 0 else "covariance"


class SoakHarness(node_harness.NodeTestHarness):
    """Publishes each frame once the previous frame's odometry has arrived, and validates every output."""

    def __init__(self, context: Any, directory: Path) -> None:
        super().__init__(context, directory)
        self.sequence = get_looped_sequence(IMAGE_SIZE)
        self.camera = self.sequence.camera
        self.frame_count = 0
        self.stamp_ns = FIRST_STAMP_NS
        self._rng = np.random.default_rng(0)
        self._latencies_ms: list[float] = []
        self._timeout_count = 0
        self._bridge_message_count = 0
        self._bridge_odometry = self.record_topic(Odometry, "/gnss_bridge/odom")
        self._bridge_fixes = self.record_topic(NavSatFix, "/gnss_bridge/fix")
        self.node.create_subscription(PathMessage, "/bev_odom2/path", len, 1, raw=True)
        self.image_publisher = self.node.create_publisher(Image, node_harness.IMAGE_TOPIC, 10)
        self.info_publisher = self.node.create_publisher(CameraInfo, node_harness.CAMERA_INFO_TOPIC, 10)
        self.fix_publisher = self.node.create_publisher(NavSatFix, FIX_TOPIC, 10)
        self._wheel_publisher = self.node.create_publisher(Odometry, WHEEL_TOPIC, 100)
        self._imu_publisher = self.node.create_publisher(Imu, IMU_TOPIC, 400)
        self.wheel_pose = np.zeros(3)
        self.sensor_gain: float | None = 1.0  # on the motion that the wheels and the gyro report; None is silence
        self.estimated_pose = np.zeros(3)  # of the last odometry message

    def start_nodes(self, use_tf: bool) -> None:
        """With `use_tf`, only the height is a parameter and the rest of the mount comes from TF."""
        mount = self.sequence.mount
        parameters = {"camera_height": mount.height_m} if use_tf else node_harness.get_mount_parameters(mount)
        self.start_failing_node(publish_tf=str(use_tf).lower(), wheel_odometry=WHEEL_TOPIC, imu=IMU_TOPIC, **parameters)
        self.start_node("gnss_bridge", fix_topic=FIX_TOPIC, publish_tf=str(use_tf).lower())
        for publisher in (self.image_publisher, self.fix_publisher, self._wheel_publisher, self._imu_publisher):
            self.wait_until(publisher.get_subscription_count, self.check_outputs)

    def get_true_pose(self) -> Array:
        return np.asarray(self.sequence.poses[self.sequence.get_image_index(self.frame_count)])

    def _publish_motion(self, motion: Array) -> None:
        twist = se2.log(motion) * NS_PER_S / FRAME_INTERVAL_NS
        self.wheel_pose = se2.compose_poses(self.wheel_pose, motion)
        self._wheel_publisher.publish(node_harness.build_wheel_message(self.stamp_ns, self.wheel_pose, twist))
        _, _, yaw_rate = twist
        for index in reversed(range(GYRO_SAMPLES_PER_FRAME)):
            stamp_ns = self.stamp_ns - index * FRAME_INTERVAL_NS // GYRO_SAMPLES_PER_FRAME
            message = MESSAGE_BUILDER.build_imu(MESSAGE_BUILDER.build_header(stamp_ns, "base_link"), (0, 0, yaw_rate))
            message.linear_acceleration.z = 9.81
            self._imu_publisher.publish(message)

    def get_current_frame(self) -> Frame:
        return Frame(self.stamp_ns, self.sequence.images[self.sequence.get_image_index(self.frame_count)])

    def advance_frame(self) -> Frame:
        """Move the robot to the next frame, publish the other sensors' messages, and return the frame."""
        previous_pose = self.get_true_pose()
        self.frame_count += 1
        self.stamp_ns += FRAME_INTERVAL_NS
        if self.sensor_gain is not None:
            self._publish_motion(self.sensor_gain * se2.compute_relative_pose(previous_pose, self.get_true_pose()))
        if self.frame_count % FRAMES_PER_FIX == 0:
            x, y, _ = self.get_true_pose()
            latitude, longitude = _DATUM.from_plane(*self._rng.normal((x, y), FIX_SIGMA_M))
            fix = Fix(self.stamp_ns, latitude, longitude, sigma_m=FIX_SIGMA_M)
            self.fix_publisher.publish(node_harness.build_fix_message(fix))
        return self.get_current_frame()

    def publish_frame(self, frame: Frame) -> None:
        self.image_publisher.publish(node_harness.build_image_message(frame))

    def check_outputs(self) -> None:
        """Raise if a node has exited or published an invalid message."""
        if any(process.poll() is not None for process in self.processes):
            raise OdometryError(f"a node exited at frame {self.frame_count}. The log: {self.log[-2000:]}")
        self._bridge_message_count += len(self._bridge_odometry)
        for received_messages in (self.odometry, self._bridge_odometry, self._bridge_fixes):
            for message in received_messages:
                if field_name := find_invalid_field(message):
                    raise OdometryError(f"an invalid {field_name} was published at frame {self.frame_count}: {message}")
            received_messages.clear()

    def run_frames(self, frame_count: int, modify_frame: Callable[[Frame], Frame] = replace) -> None:
        """Publish frames that must produce odometry."""
        for _ in range(frame_count):
            frame = modify_frame(self.advance_frame())
            self.info_publisher.publish(node_harness.build_camera_info_message(self.camera))
            self._exchange_frame(frame)
            self.check_outputs()

    def _exchange_frame(self, frame: Frame) -> None:
        def has_response() -> bool:
            return bool(self.odometry) and messages.get_stamp_ns(self.odometry[-1]) == frame.stamp_ns

        start_time_s = time.perf_counter()
        self.publish_frame(frame)
        self.spin_for(RESPONSE_TIMEOUT_S * (self._timeout_count + 1), has_response)
        if has_response():
            self._timeout_count = 0
            if sample := messages.parse_odometry(self.odometry[-1]):
                self.estimated_pose = sample.pose
            self._latencies_ms.append(1000 * (time.perf_counter() - start_time_s))
            return
        self._timeout_count += 1
        if self._timeout_count > MAX_TIMEOUT_COUNT:
            raise OdometryError(f"the odometry stopped at frame {self.frame_count}. The log: {self.log[-2000:]}")

    def wait_for_recovery(self) -> None:
        self._latencies_ms.clear()
        while len(self._latencies_ms) < RECOVERY_FRAME_COUNT:
            self.run_frames(1)

    def wait_for_diagnostic(
        self, text: str, node_name: str = "bev_odom2", on_poll: Callable[[], object] | None = None
    ) -> str:
        """Return the first diagnostic message that contains `text`."""
        matches = self.wait_until(
            lambda: [status["message"] for status in self.get_statuses(node_name) if text in status["message"]], on_poll
        )
        self.diagnostics.clear()
        self.check_outputs()
        return str(matches[0])

    def measure_interval(self, frame_count: int) -> SoakInterval:
        processes = [psutil.Process(process.pid) for process in self.processes]
        start_cpu_time_s = sum(map(node_harness.get_cpu_time_s, processes))
        start_message_count = self._bridge_message_count
        self._latencies_ms.clear()
        self.run_frames(frame_count)
        self.diagnostics.clear()
        if self._bridge_message_count == start_message_count:
            raise OdometryError(f"the bridge published nothing for {frame_count} frames. The log: {self.log[-2000:]}")
        cpu_time_s = sum(map(node_harness.get_cpu_time_s, processes)) - start_cpu_time_s
        median_ms, p99_ms = np.quantile(self._latencies_ms, [0.5, 0.99])
        memory_mb = tuple((info.rss - info.shared) / 1e6 for info in map(psutil.Process.memory_info, processes))
        return SoakInterval(self.frame_count, median_ms, p99_ms, 1000 * cpu_time_s / frame_count, memory_mb)
