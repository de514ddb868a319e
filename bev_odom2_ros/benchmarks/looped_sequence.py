"""A simulated sequence of any length: a short one, played forwards and backwards repeatedly."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count, islice

import cv2
import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Frame
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.pipeline.simulated_dataset import wrap_frames
from bev_odom2_ros.simulation.scenario import MotionSegment
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.sequence import FIRST_STAMP_NS, SimulatedSequence
from bev_odom2_ros.utils.arrays import Array

ImageSize = tuple[int, int]  # width, height
DEFAULT_IMAGE_SIZES = ((320, 240), (640, 480), (1242, 375), (1280, 720), (1920, 1080))
FRAME_INTERVAL_NS = NS_PER_S // 10
MAX_RENDERED_PIXELS = 500_000  # larger frames are rendered smaller, upscaled, and given new noise
_SCENARIO = replace(
    SCENARIOS["street"],
    segments=(MotionSegment(0.002), MotionSegment(1.2, 4), MotionSegment(1.8, 5, 10), MotionSegment(1.5)),
)


class LoopedSequence:
    def __init__(self, size: ImageSize) -> None:
        width, height = size
        upscale_factor = math.ceil(math.sqrt(width * height / MAX_RENDERED_PIXELS))
        sequence = SimulatedSequence(replace(_SCENARIO, size=(width // upscale_factor, height // upscale_factor)))
        self.camera = replace(_SCENARIO, size=size).camera
        self.mount = sequence.mount
        self.poses = sequence.ground_truth
        self.images = [frame.image for frame, _ in sequence]
        if upscale_factor > 1:
            rng = np.random.default_rng(0)
            self.images = [
                cv2.add(cv2.resize(image, size), rng.integers(0, 4, (height, width), np.uint8)) for image in self.images
            ]

    def get_image_index(self, frame_index: int) -> int:
        last_index = len(self.images) - 1
        return last_index - abs(frame_index % (2 * last_index) - last_index)

    def __iter__(self) -> Iterator[tuple[Frame, Array]]:
        """Yield each frame with its true pose, without end."""
        for frame_index in count():
            image_index = self.get_image_index(frame_index)
            stamp_ns = FIRST_STAMP_NS + frame_index * FRAME_INTERVAL_NS
            yield Frame(stamp_ns, self.images[image_index]), self.poses[image_index]

    def create_dataset(self, frame_count: int) -> Dataset:
        frames = wrap_frames(frame for frame, _ in islice(self, frame_count))
        return Dataset(frames, frame_count, self.camera, self.mount)


get_looped_sequence = cache(LoopedSequence)
