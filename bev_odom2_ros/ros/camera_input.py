"""Discovers the camera's topics, subscribes to them, and describes missing input."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats import camera_calibration, topics
from bev_odom2_ros.formats.camera_calibration import Calibration
from bev_odom2_ros.formats.image_stream import get_encoding
from bev_odom2_ros.formats.message_builder import import_message_class
from bev_odom2_ros.ros.node_runtime import create_steady_timer, resolve_remapping
from bev_odom2_ros.ros.subscriptions import POLL_PERIOD_S, MatchedSubscription, get_published_types

IMAGE_QUEUE_DEPTH = 2
VIDEO_QUEUE_DEPTH = 30  # a lost packet corrupts the images up to the next key frame


def _import_image_types() -> dict[str, type]:
    """The video packet type is an optional package."""
    message_types = {}
    for type_name in topics.IMAGE_TYPES:
        with suppress(ImportError):
            message_types[type_name] = import_message_class(type_name)
    return message_types


class CameraInput:
    """The latest CameraInfo applies to every image, as drivers often stamp the two differently.

    Without a configured topic, the only camera in the node's namespace is selected. The selection is final once
    an image has arrived, because another camera has another mount.
    """

    def __init__(self, node: Node, settings: Settings, on_image: Callable[[Any], None]) -> None:
        self._node = node
        self._settings = settings
        self._image_callback = on_image
        self._camera_info: CameraInfo | None = None
        self._file_calibration: Calibration | None = None
        self._encodings: dict[str, str] = {}  # by topic
        self._image_types = _import_image_types()
        self.image_topic = ""
        self.camera_info_topic = ""
        self._image_subscription = MatchedSubscription(
            node,
            self._image_types,
            self._on_image,
            depth=VIDEO_QUEUE_DEPTH,
            depth_by_type={topics.IMAGE_TYPE: IMAGE_QUEUE_DEPTH},
            reliability=settings.image_reliability,
        )
        self._info_subscription = MatchedSubscription(
            node, {topics.CAMERA_INFO_TYPE: CameraInfo}, self._on_camera_info, depth=1, latched=True
        )
        self._select_topic(self._resolve_topic(settings.image_topic, "image"))
        self._is_selection_final = bool(self.image_topic)
        if settings.calibration:
            self.get_calibration()  # an invalid file fails at start-up, not at the first image
        create_steady_timer(node, POLL_PERIOD_S, self._update_subscriptions)

    def get_calibration(self) -> Calibration:
        settings = self._settings
        if settings.calibration:
            if self._file_calibration is None:
                path = Path(settings.calibration)
                self._file_calibration = camera_calibration.load_calibration_file(path, settings, self.image_topic)
            return self._file_calibration
        camera_info = self._camera_info
        if camera_info is None:
            raise CalibrationError(
                f"no CameraInfo on {self.camera_info_topic}: set camera_info_topic (camera_info:= at launch), "
                "or give a calibration file with calibration:="
            )
        try:
            return camera_calibration.load_camera_info(camera_info, settings, self.image_topic)
        except CalibrationError as error:
            raise CalibrationError(f"{self.camera_info_topic}: {error}") from error

    def describe_missing_images(self) -> str:
        topic = self.image_topic
        if self._image_subscription.has_publisher:
            return f"no images arrive on {topic}, although it has a publisher: check the driver with `ros2 topic hz`"
        candidates = self._find_cameras("/")
        hint = "start the camera driver"
        if candidates:
            hint = f"set image_topic (image:= at launch) to one of {', '.join(candidates)}"
        if topic:
            return f"no images: nothing publishes Image or CompressedImage on {topic}; {hint}"
        if len(self._find_cameras(self._node.get_namespace())) > 1:
            return f"no images: there are several cameras; {hint}"
        return f"no images: there is no camera in the namespace {self._node.get_namespace()}; {hint}"

    def _resolve_topic(self, configured_topic: str, remappable_name: str) -> str:
        """Return the topic that a setting or else a remapping names, or ""."""
        if configured_topic:
            return str(self._node.resolve_topic_name(configured_topic))
        return resolve_remapping(self._node, remappable_name)

    def _select_topic(self, image_topic: str) -> None:
        self._camera_info = None
        self._file_calibration = None
        self.image_topic = image_topic
        self.camera_info_topic = self._resolve_topic(self._settings.camera_info_topic, "camera_info")
        if image_topic and not self.camera_info_topic:
            self.camera_info_topic = self._node.resolve_topic_name(topics.get_camera_info_topic(image_topic))

    def _find_cameras(self, namespace: str) -> list[str]:
        topic_types = {
            topic: type_name
            for topic, type_name in get_published_types(self._node).items()
            if topic.startswith(namespace.rstrip("/") + "/")
            and type_name in (*self._image_types, topics.CAMERA_INFO_TYPE)
        }
        return topics.find_camera_topics(topic_types, self._encodings)

    def _update_subscriptions(self) -> None:
        if not self._is_selection_final:
            candidates = self._find_cameras(self._node.get_namespace())
            image_topic = candidates[0] if len(candidates) == 1 else ""
            if image_topic != self.image_topic:
                self._select_topic(image_topic)
        self._info_subscription.update_subscription("" if self._settings.calibration else self.camera_info_topic)
        self._image_subscription.update_subscription(self.image_topic)

    def _on_image(self, message: Any) -> None:
        if not self._is_selection_final:
            self._encodings[self.image_topic] = get_encoding(message)
            if self._find_cameras(self._node.get_namespace()) != [self.image_topic]:
                return  # the encoding shows that it is a depth image, or a second camera has appeared
            self._is_selection_final = True
        self._image_callback(message)

    def _on_camera_info(self, message: CameraInfo) -> None:
        self._camera_info = message
