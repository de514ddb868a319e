"""Starts the nodes as processes and exchanges messages with them, for the soak, the live benchmark and the tests."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, Image, NavSatFix

from bev_odom2_ros.benchmarks import failing_node
from bev_odom2_ros.core.errors import OdometryError
from bev_odom2_ros.core.resources import CONFIG_DIRECTORY
from bev_odom2_ros.core.types import Fix, Frame
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.utils.arrays import Array

WAIT_TIMEOUT_S = 180  # the first start compiles
SHUTDOWN_TIMEOUT_S = 20
SPIN_TIMEOUT_S = 0.02
MATCHING_DELAY_S = 0.3  # a subscription matches a little later than its publisher
IMAGE_TOPIC = "/camera/image_raw"
CAMERA_INFO_TOPIC = "/camera/camera_info"
ODOMETRY_TOPIC = "/bev_odom2/odom"
OPTICAL_FRAME = "camera_optical"
DDS_PROFILE = CONFIG_DIRECTORY / "large_images.xml"

ResultT = TypeVar("ResultT")
HarnessT = TypeVar("HarnessT", bound="NodeTestHarness")


def build_image_message(frame: Frame, frame_id: str = OPTICAL_FRAME) -> Image:
    return MESSAGE_BUILDER.build_image(MESSAGE_BUILDER.build_header(frame.stamp_ns, frame_id), frame.image)


def build_camera_info_message(camera: Camera) -> CameraInfo:
    return MESSAGE_BUILDER.build_camera_info(MESSAGE_BUILDER.build_header(0, OPTICAL_FRAME), camera)


def build_fix_message(fix: Fix) -> NavSatFix:
    header = MESSAGE_BUILDER.build_header(fix.stamp_ns, "gps")
    covariance = np.diag([fix.sigma_m**2, fix.sigma_m**2, 1.0])
    return MESSAGE_BUILDER.build_nav_sat_fix(header, fix.latitude, fix.longitude, 0.0, covariance, fix.status)


def build_wheel_message(stamp_ns: int, pose: Array, twist: Array) -> Odometry:
    header = MESSAGE_BUILDER.build_header(stamp_ns, "wheel_odom")
    return MESSAGE_BUILDER.build_odometry(header, "base_link", pose, np.eye(3), twist, np.eye(3))


def get_mount_parameters(mount: Mount) -> dict[str, object]:
    return {"camera_height": mount.height_m, "camera_pitch": mount.angles_deg["pitch"], "camera_x": mount.x_m}


def get_cpu_time_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def _format_ros_arguments(arguments: tuple[str, ...], parameters: dict[str, object]) -> list[str]:
    flags = [part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")]
    return ["--ros-args", *arguments, *flags]


class NodeTestHarness:
    def __init__(self, context: Any, directory: Path) -> None:
        self.node = rclpy.create_node("robot", context=context)
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)
        self.directory = directory
        self._log_path = directory / "nodes.log"
        self.processes: list[subprocess.Popen[bytes]] = []
        self.odometry = self.record_topic(Odometry, ODOMETRY_TOPIC)
        self.diagnostics = self.record_topic(DiagnosticArray, "/diagnostics")

    @property
    def log(self) -> str:
        return self._log_path.read_text()

    def start_process(self, *command: str) -> subprocess.Popen[bytes]:
        with self._log_path.open("a") as log_file:
            self.processes.append(subprocess.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True))
        return self.processes[-1]

    def start_node(
        self, executable: str = "odometry_node", *arguments: str, **parameters: object
    ) -> subprocess.Popen[bytes]:
        """`executable` is a function of `ros.executables`, and `arguments` are ROS arguments."""
        code = f"from bev_odom2_ros.ros.executables import {executable}; {executable}()"
        return self.start_process(sys.executable, "-c", code, *_format_ros_arguments(arguments, parameters))

    def start_failing_node(self, **parameters: object) -> subprocess.Popen[bytes]:
        """Start the odometry node with the faults of `failing_node`, whose flag files are in `directory`."""
        module = ("-m", failing_node.__name__, str(self.directory))
        return self.start_process(sys.executable, *module, *_format_ros_arguments((), parameters))

    def record_topic(self, message_type: type, topic: str, qos: Any = 200) -> list[Any]:
        """Return a list to which each received message is appended."""
        received_messages: list[Any] = []
        self.node.create_subscription(message_type, topic, received_messages.append, qos)
        return received_messages

    def spin_for(self, duration_s: float, stop_condition: Callable[[], object] | None = None) -> None:
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0 and not (stop_condition and stop_condition()):
            self._executor.spin_once(timeout_sec=min(remaining_s, SPIN_TIMEOUT_S))

    def wait_until(self, condition: Callable[[], ResultT], on_poll: Callable[[], object] | None = None) -> ResultT:
        """Return the first true value of `condition`. Raise on a timeout, or once every process has exited."""
        deadline_s = time.monotonic() + WAIT_TIMEOUT_S
        while True:
            is_running = any(process.poll() is None for process in self.processes)
            if result := condition():
                return result
            if time.monotonic() > deadline_s or not is_running:
                raise OdometryError(f"the nodes did not respond. Their log: {self.log[-2000:]}")
            if on_poll:
                on_poll()
            self._executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)

    def create_matched_publisher(self, message_type: type, topic: str, qos: Any = 10) -> Any:
        """Return a publisher once it has a subscriber."""
        publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(publisher.get_subscription_count)
        self.spin_for(MATCHING_DELAY_S)
        return publisher

    def get_statuses(self, node_name: str) -> list[dict[str, Any]]:
        """Return one node's entries of `diagnostics`, each as a dictionary of its values, level and message."""
        return [
            {"level": status.level, "message": status.message} | {pair.key: pair.value for pair in status.values}
            for report in self.diagnostics
            for status in report.status
            if status.name == node_name
        ]

    def stop_processes(self) -> list[int | None]:
        """Send SIGINT, and return the exit codes; None for a process that had to be killed."""
        for process in self.processes:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(SHUTDOWN_TIMEOUT_S)
        exit_codes = [process.returncode for process in self.processes]
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return exit_codes


def isolate_ros_domain() -> None:
    """Keep synthetic messages away from real robots: localhost only, and in a domain other than the user's."""
    domain_id = 20 + os.getpid() % 80
    if os.environ.get("ROS_DOMAIN_ID") == str(domain_id):
        domain_id += 1
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(domain_id))
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)


@contextmanager
def open_harness(harness_type: type[HarnessT], directory: Path) -> Iterator[HarnessT]:
    """Call `isolate_ros_domain` first."""
    context = rclpy.Context()
    rclpy.init(context=context, signal_handler_options=SignalHandlerOptions.NO)
    harness = harness_type(context, directory)
    try:
        yield harness
    finally:
        harness.stop_processes()
        harness.node.destroy_node()
        rclpy.shutdown(context=context)
