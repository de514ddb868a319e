import math

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera

CAMERA = Camera(640, 480, 400, 400, 319.5, 239.5)


def test_virtual_camera_pitch_is_positive_downwards():
    ray = VirtualCamera(CAMERA, Mount(1.0, math.radians(30))).compute_rays(np.array([[319.5, 239.5]]))[0]
    assert ray == pytest.approx([math.cos(math.radians(30)), 0, -0.5])


@pytest.mark.parametrize(
    ("lens", "distortion"),
    [
        ("plumb_bob", (-0.3, 0.08, 0.002, 0, 0)),
        ("plumb_bob", (0.5, 0.1, 0, 0, 0, 0.8, 0.2, 0)),
        ("equidistant", (0.02, 0.01, 0, 0)),
    ],
)
def test_virtual_camera_recovers_ray_through_distortion(lens, distortion):
    camera = Camera(1280, 960, 800, 800, 640, 480, lens, distortion)
    point = np.array([0.45, 0.3, 1.0])
    project = (cv2.fisheye if lens == "equidistant" else cv2).projectPoints
    u, v = project(point[None, None], np.zeros(3), np.zeros(3), camera.matrix, np.array(distortion, float))[0].ravel()
    rows, columns = np.indices((960, 1280))
    virtual = VirtualCamera(camera, Mount(1.0))
    spot = virtual.build_pyramid((255 * np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 30)).astype(np.uint8))[0]
    moments = cv2.moments(spot)
    ray = virtual.compute_rays(np.array([[moments["m10"], moments["m01"]]]) / moments["m00"])[0]
    assert ray == pytest.approx(rotations.BODY_FROM_OPTICAL @ point / np.linalg.norm(point), abs=5e-4)


def test_fit_to_size_requires_same_aspect_ratio():
    assert CAMERA.fit_to_size(320, 240) == Camera(320, 240, 200, 200, 159.5, 119.5)
    with pytest.raises(CalibrationError, match="640 x 360 but the calibration is for 640 x 480"):
        CAMERA.fit_to_size(640, 360)


def test_virtual_camera_raises_when_no_ground_is_visible():
    with pytest.raises(CalibrationError, match="sees no ground"):
        VirtualCamera(CAMERA, Mount(1.0, math.radians(-35)))
