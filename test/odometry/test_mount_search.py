import math
import re
from dataclasses import replace

import numpy as np
import pytest

from helpers import extract_frames, render_sequence, run_odometer


def parse_hint(reason):
    pitch, roll = re.search(r"camera_pitch (-?\d+) and camera_roll (-?\d+)", reason).groups()
    return int(pitch), abs(int(roll))


def test_upside_down_image_is_named_and_bounded_by_covariance():
    sequence, samples = render_sequence("street", 5)
    is_overcast_sky = np.arange(sequence.camera.height)[:, None] < 80
    frames = [
        replace(frame, image=np.where(is_overcast_sky, np.uint8(220), frame.image)[::-1, ::-1].copy())
        for frame in extract_frames(samples)
    ]
    last = run_odometer(sequence, frames)[-1]
    assert parse_hint(last.reason) == pytest.approx((5, 180), abs=2)
    assert abs(last.pose[0] - samples[-1][1][0]) < 6 * math.sqrt(last.pose_covariance[0, 0])


def test_pitch_with_wrong_sign_is_named():
    sequence, samples = render_sequence("rooms", 5)
    steps = run_odometer(sequence, extract_frames(samples), replace(sequence.mount, pitch=-sequence.mount.pitch))
    assert parse_hint(steps[-1].reason) == pytest.approx((15, 0), abs=2)
