"""Computes a frame's image pyramid and network encoding, and runs the network on frame pairs."""

import cv2
import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Frame
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.inference.presets import MAX_INTERVAL_S, Prediction
from bev_odom2_ros.odometry.frontend.config import FrontendConfig
from bev_odom2_ros.odometry.frontend.flat_field import FlatField, rebuild_pyramid
from bev_odom2_ros.odometry.frontend.flicker import estimate_row_gains
from bev_odom2_ros.odometry.stage_timer import time_stage
from bev_odom2_ros.odometry.types import Encoding, ProcessedFrame

_CONTRAST_LEVEL = 2  # of the pyramid


class Preprocessor:
    """`preprocess_frame` is stateless, so one other thread may run it ahead of the tracking."""

    def __init__(self, camera: VirtualCamera, mount: Mount, model: Model | None, config: FrontendConfig) -> None:
        self._camera = camera
        self._model = model
        self._config = config
        self.flat_field = FlatField(camera, mount, config.flat_field)
        self._prepare_inputs = model.preset.create_preprocessor(camera) if model else None
        self._contrast_mask = camera.mask[:: 2**_CONTRAST_LEVEL, :: 2**_CONTRAST_LEVEL].astype(np.uint8)

    def preprocess_frame(self, frame: Frame, expected_keyframe: ProcessedFrame | None = None) -> ProcessedFrame:
        """With `expected_keyframe`, also prefetch the network's prediction against that frame."""
        stage_seconds: dict[str, float] = {}
        with time_stage(stage_seconds, "prepare"):
            pyramid = self._camera.build_pyramid(frame.image)
            if (row_gains := estimate_row_gains(pyramid[0], self._config.flicker)) is not None:
                pyramid = rebuild_pyramid(pyramid[0] / row_gains)
            _, contrast = cv2.meanStdDev(pyramid[_CONTRAST_LEVEL], mask=self._contrast_mask)
            inputs = self._prepare_inputs(frame.image, pyramid) if self._prepare_inputs else {}
        is_blank = bool(contrast < self._config.min_contrast)
        processed = ProcessedFrame(frame.stamp_ns, pyramid, is_blank, stage_seconds=stage_seconds)
        if self._model:
            with time_stage(stage_seconds, "encode"):
                processed.encoding = self._model.backend.encode_frame(inputs)
        if expected_keyframe:
            encoding = expected_keyframe.encoding
            processed.prefetched_prediction = (
                encoding,
                self._run_network(encoding, expected_keyframe.stamp_ns, processed),
            )
        return processed

    def predict_motion(self, keyframe: ProcessedFrame, frame: ProcessedFrame) -> Prediction | None:
        """Return the network's prediction for the pair; None without a network, or if its output is not finite.

        This applies the flat field, which tracking updates, so it runs on the tracking thread.
        """
        self._apply_flat_field(keyframe)
        self._apply_flat_field(frame)
        if frame.prefetched_prediction:
            assumed_encoding, prefetched = frame.prefetched_prediction
            if assumed_encoding is keyframe.encoding:
                return prefetched
        return self._run_network(keyframe.encoding, keyframe.stamp_ns, frame)

    def _apply_flat_field(self, frame: ProcessedFrame) -> None:
        if frame.corrected_pyramid or self.flat_field.correction is None:
            return
        with time_stage(frame.stage_seconds, "encode"):
            frame.corrected_pyramid = rebuild_pyramid(frame.pyramid[0] * self.flat_field.correction)
            if self._model and self._prepare_inputs and not self._model.preset.needs_colour:
                inputs = self._prepare_inputs(frame.corrected_pyramid[0], frame.corrected_pyramid)
                frame.encoding = self._model.backend.encode_frame(inputs)
                frame.prefetched_prediction = None

    def _run_network(self, keyframe_encoding: Encoding, keyframe_ns: int, frame: ProcessedFrame) -> Prediction | None:
        if self._model is None:
            return None
        interval_s = min((frame.stamp_ns - keyframe_ns) / NS_PER_S, MAX_INTERVAL_S)
        with time_stage(frame.stage_seconds, "match"):
            prediction = self._model.predict_motion(keyframe_encoding, frame.encoding, interval_s)
        return prediction if prediction.is_finite else None
