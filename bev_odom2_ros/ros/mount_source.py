"""Provides the camera's mount from the settings or from TF, and checks one against the other. No ROS imports."""

import math
import threading
import time
from typing import Any

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.transform_tree import TransformTree
from bev_odom2_ros.geometry.mount import Mount, get_default_pitch_warning
from bev_odom2_ros.utils.arrays import Array

MAX_HEIGHT_MISMATCH = 0.05  # relative; a calibrated height can differ from the URDF's by less
TF_TIMEOUT_S = 5.0  # after the first image; the pitch is then assumed to be 0, as offline
SETTLING_TIME_S = 0.5  # for which a mount that has moved must be constant


class MountSource:
    """The executor thread adds transforms, and the worker thread gets the mount."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._latest_transforms: dict[str, tuple[Any, bool]] = {}  # by child frame
        self._tree = TransformTree()
        self._has_tf_mount = False
        self._first_image_time_s: float | None = None
        self._motion_error = ""
        self._motion_time_s = -math.inf
        self.height_warning = ""
        self.pitch_warning = ""

    def add_transform(self, message: Any, is_static: bool) -> None:
        with self._lock:
            self._latest_transforms[message.child_frame_id] = (message, is_static)
            self._tree.add_transform(message, is_static)

    def lookup_transform(self, target_frame: str, source_frame: str) -> Array | None:
        with self._lock:
            return self._tree.lookup_transform(target_frame, source_frame)

    def get_mount(self, image_frame: str, rectified_from_optical: Array | None = None) -> Mount:
        """Return TF's mount with the settings applied, or else the settings' alone.

        Raise `CalibrationError` while neither is sufficient, or while the mount moves.
        """
        settings = self._settings
        if self._first_image_time_s is None:
            self._first_image_time_s = time.monotonic()
        with self._lock:
            self._check_height(image_frame)
            tf_mount = self._resolve_tf_mount(image_frame, rectified_from_optical)
            has_camera_frame = self._tree.has_frame(image_frame)
        if tf_mount:
            self.pitch_warning = ""
            return tf_mount
        may_get_tf = has_camera_frame or time.monotonic() - self._first_image_time_s < TF_TIMEOUT_S
        if settings.camera_height is None or (settings.camera_pitch is None and may_get_tf):
            raise CalibrationError(
                f"no mount: TF does not connect {settings.base_frame!r} to the images' frame {image_frame!r}; "
                "publish that transform, set base_frame, or give camera_height and camera_pitch (0 for a level camera)"
            )
        self.pitch_warning = get_default_pitch_warning(settings)
        return Mount.from_settings(settings)

    def _resolve_tf_mount(self, image_frame: str, rectified_from_optical: Array | None) -> Mount | None:
        settings = self._settings
        if not self._tree.has_frame(settings.base_frame):
            return None
        if not self._has_tf_mount:
            self._rebuild_tree()  # a joint's motion before the first image does not matter
        try:
            mount = self._tree.resolve_mount(settings, image_frame, rectified_from_optical)
        except CalibrationError as error:
            self._rebuild_tree()
            if self._has_tf_mount:
                self._motion_error = str(error)
                self._motion_time_s = time.monotonic()
            elif settings.camera_height is not None and settings.camera_pitch is not None:
                return None
            raise
        if time.monotonic() - self._motion_time_s < SETTLING_TIME_S:
            raise CalibrationError(self._motion_error)
        self._has_tf_mount = mount is not None
        return mount

    def _rebuild_tree(self) -> None:
        """Make each link's latest pose the reference against which its motion is measured."""
        self._tree = TransformTree()
        for message, is_static in self._latest_transforms.values():
            self._tree.add_transform(message, is_static)

    def _check_height(self, image_frame: str) -> None:
        height_m = self._settings.camera_height
        if height_m is None:
            return
        ground_from_camera = self._tree.lookup_transform(self._settings.ground_frame, image_frame)
        if ground_from_camera is None:
            return
        _, _, tf_height_m = ground_from_camera[:3, 3]
        is_mismatch = abs(tf_height_m - height_m) > MAX_HEIGHT_MISMATCH * height_m
        warning = (
            f"camera_height is {height_m:g} m and sets the scale, but TF has the camera {tf_height_m:.3f} m above "
            f"{self._settings.ground_frame}: omit camera_height to use TF, or correct the URDF"
        )
        self.height_warning = warning if is_mismatch else ""
