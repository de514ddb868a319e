import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.types import State
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.frontend.config import FlatFieldConfig, FlickerConfig
from bev_odom2_ros.odometry.frontend.flat_field import FlatField
from bev_odom2_ros.odometry.frontend.flicker import estimate_row_gains

from helpers import extract_frames, run_odometer


def create_dirt_gain(shape, index):
    """The lens is splashed at frame 4."""
    if index < 4:
        return 1
    field = cv2.GaussianBlur(np.random.default_rng(0).normal(size=shape), (0, 0), 4)
    return 1 - 0.8 * cv2.GaussianBlur((field > 1.6 * field.std()).astype(float), (0, 0), 1)


def create_band_gain(shape, index):
    return 0.7 + 0.3 * np.sin(np.arange(shape[0])[:, None] / 3.7 + 2 * index)


def test_row_gains_are_recovered(street):
    image = street[1][0][0].image.astype(np.float32)
    expected = create_band_gain(image.shape, 1)
    gains = estimate_row_gains((image * expected).astype(np.float32), FlickerConfig())
    assert np.std(np.log(gains / expected)) < 0.15 * np.std(np.log(expected))


def test_clean_images_are_not_corrected(street):
    sequence, samples = street
    camera = VirtualCamera(sequence.camera, sequence.mount)
    flat_field = FlatField(camera, sequence.mount, FlatFieldConfig())
    for frame in extract_frames(samples):
        pyramid = camera.build_pyramid(frame.image)
        flat_field.update_pattern(pyramid, 0.53)
        assert flat_field.correction is None
        assert estimate_row_gains(pyramid[0], FlickerConfig()) is None


@pytest.mark.parametrize("create_gain", [create_dirt_gain, create_band_gain])
def test_speed_is_measured_through_gain_pattern(street, create_gain):
    sequence, samples = street
    frames = [
        replace(frame, image=(frame.image * create_gain(frame.image.shape, index)).astype(np.uint8))
        for index, frame in enumerate(extract_frames(samples))
    ]
    steps = run_odometer(sequence, frames)[-8:]
    assert np.mean([math.hypot(*step.motion[:2]) for step in steps]) == pytest.approx(0.8, rel=0.04)


def test_dirt_from_first_frame_is_not_reported_as_standstill(street):
    sequence, samples = street
    gain = create_dirt_gain(samples[0][0].image.shape, 4)
    frames = [replace(frame, image=(frame.image * gain).astype(np.uint8)) for frame in extract_frames(samples)]
    for step in run_odometer(sequence, frames)[1:]:
        assert step.state is State.LOST or abs(step.motion[0] - 0.8) < 6 * math.sqrt(step.covariance[0, 0])
