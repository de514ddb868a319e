"""The loop that feeds a dataset to an odometer. With a second core, the next frames are preprocessed on a thread."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import cv2
from tqdm import tqdm

from bev_odom2_ros.core.errors import FrameError, RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Frame, Step
from bev_odom2_ros.datasets.dataset import Dataset, LazyFrame
from bev_odom2_ros.geometry.mask_file import read_mask
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.odometry.estimator_settings import select_estimator_settings
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.odometry.types import ProcessedFrame
from bev_odom2_ros.pipeline.sensor_samples import SensorFeeder
from bev_odom2_ros.utils.prefetch import prefetch_items

MAX_SKIP_WARNINGS = 5  # further skipped frames are only counted
_logger = logging.getLogger(__name__)

Item = TypeVar("Item")


def iterate_frames(dataset: Dataset, stride: int) -> Iterator[LazyFrame]:
    return islice(dataset.frames, 0, None, stride)


def show_progress(frames: Iterable[Item], dataset: Dataset, stride: int) -> Iterable[Item]:
    return tqdm(frames, total=math.ceil(dataset.frame_count / stride) or None, unit="frame", disable=None, leave=False)


@dataclass(frozen=True)
class _DecodedFrame:
    name: str
    result: Frame | FrameError


class OdometryStream:
    """Iterates over each usable frame and its step. A frame that raises `FrameError` is skipped and counted.

    The steps' stamps always increase: after the clock jumps back, they are shifted to continue from the last one.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        stride: int = 1,
        model: Model | None = None,
        colour: bool = False,
        *,
        benchmark: bool = False,
    ) -> None:
        """Frames are RGB if `colour` is set or the model needs it. `benchmark` disables the thread and progress bar."""
        self._dataset = dataset
        self.settings = settings
        self._stride = stride
        self._mask = read_mask(settings.mask)
        self._model = None if settings.estimator == "geometry" else model or Model(settings)
        self._needs_colour = colour or (self._model is not None and self._model.preset.needs_colour)
        self._is_benchmark = benchmark
        self._is_threaded = not benchmark and cv2.getNumberOfCPUs() > 1
        self._sensor_feeder = SensorFeeder(dataset.wheel_samples, dataset.gyro_samples)
        self._odometer: Odometer | None = None
        self._last_stamp_ns = 0
        self._stamp_offset_ns = 0
        self._last_processed: ProcessedFrame | None = None
        self._is_speculating = False  # the last frame became the keyframe, so the next ones probably will too
        self._first_step_time_s = self._last_step_time_s = 0.0

        self.frame_count = 0
        self.skipped_count = 0
        self.time_jump_count = 0
        self.first_skipped = ""  # the name of that frame, and the error
        self.step_duration_s = 0.0  # of the latest frame, from the decoded image to the step
        self.processing_time_s = 0.0  # the sum of those

    @property
    def frames_per_s(self) -> float:
        """The throughput from the first step to the last, including reading and decoding."""
        return (self.frame_count - 1) / (self._last_step_time_s - self._first_step_time_s)

    @property
    def odometer(self) -> Odometer:
        """It is created for the size of the first decoded frame."""
        assert self._odometer is not None
        return self._odometer

    def __iter__(self) -> Iterator[tuple[Frame, Step]]:
        decoded_frames = map(self._decode_frame, iterate_frames(self._dataset, self._stride))
        if self._is_threaded:
            tasks = prefetch_items(decoded_frames, self._preprocess_frame)
        else:
            tasks = ((decoded, partial(self._preprocess_frame, decoded)) for decoded in decoded_frames)
        for decoded, get_result in tasks if self._is_benchmark else show_progress(tasks, self._dataset, self._stride):
            try:
                frame, processed, preprocessing_s = get_result()
                step = self._track_frame(processed, preprocessing_s)
            except FrameError as error:
                self._skip_frame(decoded.name, error)
                continue
            yield frame, self._shift_stamps(step)
        if self.frame_count < 2:
            raise RecordingError(
                f"odometry needs two usable frames, but there were {self.frame_count}. {self.first_skipped}".strip()
            )

    def _decode_frame(self, lazy_frame: LazyFrame) -> _DecodedFrame:
        """Decode before queueing, because a raw colour message needs three times the memory of a grey image."""
        try:
            frame = Frame(lazy_frame.stamp_ns, lazy_frame.load_image(self._needs_colour))
        except FrameError as error:
            return _DecodedFrame(lazy_frame.name, error)
        if self._odometer is None:
            height, width = frame.image.shape[:2]
            camera = self._dataset.camera.fit_to_size(width, height)
            if camera.calibration_warning:
                _logger.warning(camera.calibration_warning)
            settings = select_estimator_settings(self.settings)
            self._odometer = Odometer(camera, self._dataset.mount, settings, mask=self._mask, model=self._model)
        return _DecodedFrame(lazy_frame.name, frame)

    def _preprocess_frame(self, decoded: _DecodedFrame) -> tuple[Frame, ProcessedFrame, float]:
        """Return the frame, its preprocessed form and the duration in seconds."""
        if isinstance(decoded.result, FrameError):
            raise decoded.result
        start_s = time.perf_counter()
        expected_keyframe = self._last_processed if self._is_speculating else None
        self._last_processed = self.odometer.preprocess_frame(decoded.result, expected_keyframe)
        return decoded.result, self._last_processed, time.perf_counter() - start_s

    def _track_frame(self, processed: ProcessedFrame, preprocessing_s: float) -> Step:
        start_s = time.perf_counter()
        self._sensor_feeder.feed_samples(self.odometer, processed.stamp_ns)
        step = self.odometer.track_frame(processed)
        self._last_step_time_s = time.perf_counter()
        if self.frame_count == 0:
            self._first_step_time_s = self._last_step_time_s
        self._is_speculating = self._is_threaded and step.details.is_keyframe
        self.frame_count += 1
        self.step_duration_s = preprocessing_s + self._last_step_time_s - start_s
        self.processing_time_s += self.step_duration_s
        return step

    def _shift_stamps(self, step: Step) -> Step:
        if step.is_time_jump:
            self.time_jump_count += 1
            self._stamp_offset_ns = self._last_stamp_ns - step.previous_stamp_ns
        self._last_stamp_ns = step.stamp_ns + self._stamp_offset_ns
        if not self._stamp_offset_ns:
            return step
        return replace(
            step, stamp_ns=self._last_stamp_ns, previous_stamp_ns=step.previous_stamp_ns + self._stamp_offset_ns
        )

    def _skip_frame(self, name: str, error: FrameError) -> None:
        self.skipped_count += 1
        if self.skipped_count == 1:
            self.first_skipped = f"{name}: {error}"
        if self.skipped_count <= MAX_SKIP_WARNINGS and self.frame_count > 1:
            _logger.warning("skipped %s: %s", name, error)
