from dataclasses import fields
from math import cos, radians, sin

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the train extra")

from bev_odom2_ros.core.model_format import LITE_FRAME_OUTPUTS, LITE_PAIR_OUTPUTS
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.presets import Prediction, convert_to_body_motion, create_preset
from bev_odom2_ros.network.full_size.variants import VARIANTS
from bev_odom2_ros.network.lite.encoder import FrameFeatures
from bev_odom2_ros.network.lite.network import PairEstimate


def test_fields_are_in_the_order_of_the_onnx_outputs():
    assert FrameFeatures._fields == LITE_FRAME_OUTPUTS
    assert PairEstimate._fields == LITE_PAIR_OUTPUTS == tuple(field.name for field in fields(Prediction))


def test_convert_to_body_motion_returns_rep_103_axes():
    rotation = [cos(radians(-10)), sin(radians(-10))]
    assert convert_to_body_motion(rotation, [-1.0195, -0.0233]) == pytest.approx([1, -0.2, radians(-10)], abs=1e-4)


def test_decode_outputs_returns_camera_heights_for_a_rear_camera():
    preset = create_preset("oxford", VARIANTS["oxford"].camera)
    prediction = preset.decode_outputs({"turn": np.array([[1.0, 0]]), "shift": np.array([[-2.8, 0]])})
    assert prediction.motion == pytest.approx([-2, 0, 0], abs=0.04)


@pytest.mark.parametrize(("preset_name", "red_channel"), [("nclt", 0), ("oxford", 2)])
def test_preprocessor_preserves_ray_directions(preset_name, red_channel):
    training_camera = VARIANTS[preset_name].camera
    real_camera = VirtualCamera(Camera(640, 480, 400, 400, 319.5, 239.5), Mount(0.3, radians(20)))
    image = np.zeros((480, 640, 3), np.uint8)
    image[232:248, 312:328] = 255, 0, 0  # on the optical axis, 20 degrees below the horizon
    inputs = create_preset(preset_name, training_camera).create_preprocessor(real_camera)(image, ())
    red = inputs["image"][0, :, :, red_channel]
    row, column = (np.average(indices, weights=red) for indices in np.indices(red.shape))
    fx, fy, cx, cy = training_camera.intrinsics
    body_from_optical = np.array(training_camera.body_from_optical)[:, :3]
    x, y, z = body_from_optical @ [(column - cx) / fx, (row - cy) / fy, 1]
    axis_x, axis_y, _ = body_from_optical @ [0, 0, 1]
    assert np.degrees(np.arctan2(z, np.hypot(x, y))) == pytest.approx(20, abs=0.2)
    assert np.degrees(np.arctan(y / x) - np.arctan(axis_y / axis_x)) == pytest.approx(0, abs=0.2)
