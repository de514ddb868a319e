"""The node `bev_odom2`: images in, odometry and TF out."""

import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from bev_odom2_ros.core.errors import CalibrationError, FrameError, OdometryError, SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Step
from bev_odom2_ros.formats import messages
from bev_odom2_ros.formats.lazy_image import LazyImage
from bev_odom2_ros.ros.camera_input import CameraInput
from bev_odom2_ros.ros.diagnostics import OK, WARN, DiagnosticsPublisher, NodeStatus
from bev_odom2_ros.ros.frame_processor import FrameProcessor
from bev_odom2_ros.ros.image_receiver import ImageReceiver
from bev_odom2_ros.ros.lifecycle import ManagedNode
from bev_odom2_ros.ros.motion_inputs import MotionInputs
from bev_odom2_ros.ros.mount_source import MountSource
from bev_odom2_ros.ros.node_runtime import SettingsParameters, create_steady_timer, read_node_settings
from bev_odom2_ros.ros.odometry_status import OdometryStatus
from bev_odom2_ros.ros.outputs import OdometryPublishers
from bev_odom2_ros.ros.pose_file import PoseFile
from bev_odom2_ros.ros.pose_predictor import compute_velocity
from bev_odom2_ros.ros.subscriptions import POLL_PERIOD_S
from bev_odom2_ros.ros.tf_output import TfOutput
from bev_odom2_ros.ros.worker import LatestFrameWorker
from bev_odom2_ros.utils.arrays import Array

if TYPE_CHECKING:
    from bev_odom2_ros.ros.transforms import TfInterface

RETRY_TIMEOUT_S = 2.0
SENSOR_PERIOD_S = 0.05  # of the steps from wheels and gyro while the camera is silent


class _QueuedImage(NamedTuple):
    image: LazyImage
    frame_id: str
    arrival_time_s: float
    generation: int


def _create_tf_interface(node: Node, settings: Settings, mount_source: MountSource) -> "TfInterface | None":
    """Return None if tf2_ros is neither installed nor needed."""
    if not settings.publish_tf and settings.camera_height is not None and not find_spec("tf2_ros"):
        return None
    from bev_odom2_ros.ros.transforms import TfInterface

    if settings.invert_tf:
        return TfInterface(node, settings.base_frame, settings.odom_frame, mount_source.add_transform)
    return TfInterface(node, settings.odom_frame, settings.base_frame, mount_source.add_transform)


class OdometryNode:
    """The executor thread receives messages and requests; the worker thread estimates and publishes.

    A request never waits for the worker. It increments the generation, and queues a command for the worker; results
    of an earlier generation are discarded. `_output_lock` makes that check and the publication atomic.
    """

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._parameters = SettingsParameters(node, Settings())
        self._settings = settings = self._parameters.settings
        self._output_lock = threading.RLock()
        self._generation = 0
        self._receiver = ImageReceiver(node.get_clock(), settings.camera_time_offset)
        self._mount_source = MountSource(settings)
        self._tf = _create_tf_interface(node, settings, self._mount_source)
        self._tf_output = TfOutput(node, settings, self._tf) if self._tf and settings.publish_tf else None
        self._pose_file = PoseFile(Path(settings.pose_file).expanduser()) if settings.pose_file else None
        self._camera_input = CameraInput(node, settings, self._on_image)
        self._status = OdometryStatus(
            self._receiver, self._camera_input.describe_missing_images, not settings.lifecycle
        )
        self._diagnostics = DiagnosticsPublisher(node, self._get_status)
        self._processor = FrameProcessor(
            node, settings, self._camera_input, self._mount_source, self._diagnostics.report_event
        )
        self._odometer = self._processor.odometer
        if self._pose_file and self._pose_file.initial_pose:
            self._odometer.set_pose(*self._pose_file.initial_pose)
            self._logger.info(f"continuing from the pose in {settings.pose_file}")
        self._publishers = OdometryPublishers(node, settings)
        self._motion_inputs = MotionInputs(node, settings, self._mount_source.lookup_transform)
        if self._publishers.odometry_topic in (sensor.topic for sensor in self._motion_inputs.inputs.values()):
            raise SettingsError(f"wheel_odometry is this node's own output, {self._publishers.odometry_topic}")
        if self._motion_inputs.inputs:
            create_steady_timer(node, SENSOR_PERIOD_S, self._on_sensor_timer)
        self.worker = LatestFrameWorker(self._process_image)
        node.create_service(Trigger, "~/reset", self._on_reset)
        node.create_service(SetBool, "~/pause", self._on_pause)
        node.create_subscription(PoseWithCovarianceStamped, "~/set_pose", self._on_set_pose, 1)
        create_steady_timer(node, POLL_PERIOD_S, self._on_poll_timer)

    # Wheels and gyro.

    def _forward_samples(self) -> None:
        wheel_samples, gyro_samples = self._motion_inputs.take_samples()
        if self._status.is_running:
            for wheel_sample in wheel_samples:
                self._odometer.add_wheel_sample(wheel_sample)
            for gyro_sample in gyro_samples:
                self._odometer.add_gyro_sample(gyro_sample)

    def _on_sensor_timer(self) -> None:
        self._forward_samples()
        if self._status.is_running:
            self.worker.submit_idle_task(partial(self._step_without_image, self._generation))

    def _step_without_image(self, generation: int) -> None:
        try:
            if generation == self._generation and (step := self._odometer.step_without_frame()):
                self._status.sensor_step_rate.record_event()
                self._publish_step(step, generation)
        except Exception as error:
            self._diagnostics.report_event(self._log_failure(error))

    # Images.

    def _on_image(self, message: Any) -> None:
        try:
            images = self._receiver.receive_message(message)
        except OdometryError as error:
            self._reject_image(f"unusable image on {self._camera_input.image_topic}: {error}")
            return
        if self._status.is_running:
            self._forward_samples()
            for image in images:
                queued_image = _QueuedImage(image, message.header.frame_id, time.monotonic(), self._generation)
                self.worker.submit_frame(queued_image)

    def _process_image(self, queued: _QueuedImage) -> bool:
        """Return False to retry, which lets a CameraInfo or a transform arrive after its image."""
        if queued.generation != self._generation:
            return True
        try:
            step = self._processor.process_image(queued.image, queued.frame_id)
            self._status.input_error = ""
            self._publish_step(step, queued.generation)
            self._status.latency_ms = 1000 * (time.monotonic() - queued.arrival_time_s)
        except CalibrationError as error:
            self._status.input_error = str(error)
            return time.monotonic() - queued.arrival_time_s > RETRY_TIMEOUT_S
        except FrameError as error:
            self._reject_image(f"unusable image on {self._camera_input.image_topic}: {error}")
        except Exception as error:  # the node reports it and continues with the next image
            self._reject_image(self._log_failure(error))
        return True

    def _log_failure(self, error: Exception) -> str:
        """Log the traceback, and return the diagnostic message."""
        if rclpy.ok():
            self._logger.error(traceback.format_exc(), throttle_duration_sec=10.0)
        return f"the estimator failed: {error}"

    def _reject_image(self, reason: str) -> None:
        self._status.input_error = reason
        self._status.rejected_count += 1
        self._diagnostics.report_event(reason)

    def _publish_step(self, step: Step, generation: int) -> None:
        with self._output_lock:
            if generation != self._generation:
                return
            if step.is_time_jump:
                self._diagnostics.report_event("time jumped backwards: tracking continues from the same pose")
                self._publishers.clear_path()
                if self._tf:
                    self._tf.clear_buffer()
            self._status.last_step = step
            self._publishers.publish_state(step.state.value)
            if self._tf_output:
                self._tf_output.add_step(step)
            if step.state.is_measured:
                self._publishers.publish_step(step)
                self._status.odometry_rate.record_event()
            if self._pose_file:
                self._pose_file.write_pose(step.pose, step.pose_covariance, compute_velocity(step))

    # Requests.

    def _submit_command(self, command: Callable[[], None]) -> None:
        """Once this returns, nothing that was computed before `command` is published."""
        with self._output_lock:
            self._generation += 1
            self.worker.submit_command(command)
            if self._tf_output:
                self._tf_output.stop_prediction()

    def _set_pose(self, pose: Array, covariance: Array) -> None:
        with self._output_lock:
            self._submit_command(partial(self._odometer.set_pose, pose, covariance))
            self._publishers.clear_path()
            if self._pose_file:
                self._pose_file.write_pose(pose, covariance, np.zeros(3))

    def _restart_tracking(self) -> None:
        with self._output_lock:
            self._submit_command(self._odometer.restart)
            self._status.last_step = None
            self._publishers.publish_state(self._status.get_state().name)

    def reset_pose(self) -> None:
        self._set_pose(np.zeros(3), np.zeros((3, 3)))
        self._restart_tracking()
        self._diagnostics.report_event("the pose was reset")

    def set_active(self, is_active: bool) -> None:
        self._status.is_active = is_active
        self._restart_tracking()

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self.reset_pose()
        response.success = True
        response.message = "the pose is at the origin"
        return response

    def _on_pause(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        if request.data != self._status.is_paused:
            self._status.is_paused = request.data
            self._restart_tracking()
        response.success = True
        response.message = "paused" if request.data else "running"
        return response

    def _on_set_pose(self, message: PoseWithCovarianceStamped) -> None:
        odom_frame = self._settings.odom_frame
        pose_with_covariance = messages.parse_planar_pose(message.pose)
        if pose_with_covariance is None or messages.normalize_frame_id(message.header.frame_id) not in ("", odom_frame):
            self._logger.error(f"set_pose was ignored: it needs a finite pose and covariance in {odom_frame!r}")
            return
        self._set_pose(*pose_with_covariance)
        self._diagnostics.report_event("the pose was set")

    # Status.

    def _on_poll_timer(self) -> None:
        with self._output_lock:
            self._publishers.publish_state(self._status.get_state().name)
        values: dict[str, object] = {
            "image_topic": self._camera_input.image_topic,
            "camera_info_topic": self._camera_input.camera_info_topic,
        }
        if mount := self._processor.mount:
            values |= {"camera_height": mount.height_m, "camera_x": mount.x_m, "camera_y": mount.y_m}
            values |= {f"camera_{name}": angle for name, angle in mount.angles_deg.items()}
        self._parameters.show_values_in_use(values)

    def _get_status(self) -> NodeStatus:
        state = self._status.get_state()
        candidates = [
            self._tf_output.get_conflict_warning() if self._tf_output else "",
            self._mount_source.height_warning,
            self._mount_source.pitch_warning,
            *self._motion_inputs.get_warnings(),
            *self._status.get_warnings(),
        ]
        warnings = list(filter(None, candidates))
        values = {
            "state": state.name,
            "image_topic": self._camera_input.image_topic,
            "backend": self._processor.backend_name,
            "frames_dropped": self.worker.dropped_count,
            **self._status.get_values(),
            **self._motion_inputs.get_rates(),
        }
        return NodeStatus(max(state.level, WARN if warnings else OK), "; ".join([state.message, *warnings]), values)


def serve(node: Node) -> None:
    if read_node_settings(node, Settings()).lifecycle:
        node = ManagedNode.replace_node(node)
    odometry_node = OdometryNode(node)
    if isinstance(node, ManagedNode):
        node.register_callbacks(odometry_node.set_active, odometry_node.reset_pose)
    try:
        rclpy.spin(node)
    finally:
        odometry_node.worker.stop_thread()
