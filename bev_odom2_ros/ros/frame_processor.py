"""Turns images into steps, on the worker thread."""

from collections.abc import Callable

import cv2
from rclpy.node import Node

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Frame, Step
from bev_odom2_ros.formats import messages
from bev_odom2_ros.formats.lazy_image import LazyImage
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mask_file import read_mask
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.odometry.estimator_settings import select_estimator_settings
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.ros.camera_input import CameraInput
from bev_odom2_ros.ros.mount_source import MountSource

# The model is loaded and the kernels are compiled at start-up, before the camera is known.
_PLACEHOLDER_CAMERA = Camera(160, 120, 120.0, 120.0, 79.5, 59.5)


class FrameProcessor:
    """Only the worker thread calls `process_image` or changes the state of `odometer`, so neither needs a lock."""

    def __init__(
        self,
        node: Node,
        settings: Settings,
        camera_input: CameraInput,
        mount_source: MountSource,
        report_event: Callable[[str], None],
    ) -> None:
        self._logger = node.get_logger()
        self._camera_input = camera_input
        self._mount_source = mount_source
        self._report_event = report_event
        self._camera: Camera | None = None
        self.mount: Mount | None = None
        self._mask = read_mask(settings.mask)
        cv2.setNumThreads(settings.threads)
        self._logger.info("loading; the first start after an installation also compiles, for up to a minute")
        estimator_settings = select_estimator_settings(settings).with_overrides({"mask": ""})
        self.odometer = Odometer(_PLACEHOLDER_CAMERA, Mount(1.0), estimator_settings)
        model = self.odometer.model
        self._needs_colour = model is not None and model.preset.needs_colour
        self.backend_name = model.backend.name if model else "none"

    def process_image(self, image: LazyImage, frame_id: str) -> Step:
        camera, rectified_from_optical = self._camera_input.get_calibration()
        mount = self._mount_source.get_mount(messages.normalize_frame_id(frame_id), rectified_from_optical)
        pixels = image.load_image(self._needs_colour)
        height, width = pixels.shape[:2]
        camera = camera.fit_to_size(width, height)
        if (camera, mount) != (self._camera, self.mount):
            self._reconfigure_odometer(camera, mount)
        return self.odometer.step(Frame(image.stamp_ns, pixels))

    def _reconfigure_odometer(self, camera: Camera, mount: Mount) -> None:
        self.odometer.reconfigure(camera, mount, self._mask)
        self._logger.info(f"{self._camera_input.image_topic}: {camera}; mount: {mount}")
        if camera.calibration_warning:
            self._logger.warning(camera.calibration_warning)
        if self.mount == mount:
            self._report_event(f"the camera changed to {camera}: tracking restarts")
        elif self.mount is not None:
            self._report_event(f"the mount changed to {mount}: tracking restarts")
        self._camera = camera
        self.mount = mount
