from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.camera_calibration import load_calibration_file, load_camera_info, read_calibration
from bev_odom2_ros.geometry.camera import Camera

K = [500, 0, 319.5, 0, 500, 239.5, 0, 0, 1]
P = [450, 0, 310, 0, 0, 450, 230, 0, 0, 0, 1, 0]
D = (-0.2, 0.05, 0, 0, 0)
RAW = Camera(640, 480, 500, 500, 319.5, 239.5, "plumb_bob", D)
RECTIFIED = Camera(640, 480, 450, 450, 310, 230)


def parse_camera(topic="/cam/image_raw", settings=None, roi=(0, 0, 0, 0), **changes):
    region = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    fields = {"width": 640, "height": 480, "k": K, "p": P, "r": [0] * 9, "d": D, "distortion_model": "plumb_bob"}
    info = SimpleNamespace(**fields | {"binning_x": 0, "binning_y": 0, "roi": region} | changes)
    return load_camera_info(info, settings or Settings(), topic).camera


def test_topic_name_selects_raw_or_rectified_intrinsics():
    assert parse_camera() == RAW
    assert parse_camera("/cam/image_rect", Settings(rectified="false")) == RAW
    assert parse_camera("/cam/image_rect_color/compressed") == RECTIFIED
    assert parse_camera(settings=Settings(rectified="true")) == RECTIFIED
    assert parse_camera("/cam/image_rect", k=[0] * 9) == RECTIFIED


def test_region_of_interest_is_applied_before_binning():
    expected = Camera(200, 200, 250, 250, 109.5, 99.5, "plumb_bob", D)
    assert parse_camera(roi=(100, 40, 400, 400), binning_x=2, binning_y=2) == expected


def test_fit_to_size_undoes_binning_applied_twice():
    assert parse_camera(binning_x=2, binning_y=2).fit_to_size(640, 480) == RAW


def test_distortion_model_names_are_mapped():
    assert parse_camera(distortion_model="rational_polynomial", d=[0.1] * 8).distortion == (0.1,) * 8
    assert parse_camera(distortion_model="equidistant", d=[0] * 4).lens == "equidistant"
    assert parse_camera(settings=Settings(lens="equidistant")) == parse_camera(distortion_model="equidistant", d=D[:4])
    assert parse_camera(distortion_model="pinhole") == parse_camera(distortion_model="Plumb Bob") == RAW


def test_off_centre_principal_point_gives_warning():
    assert "far off centre" in parse_camera(k=[500, 0, 160, 0, 500, 120, 0, 0, 1]).calibration_warning
    assert not RAW.calibration_warning


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"k": [0] * 9}, "uncalibrated"),
        ({"k": [6.9e-310] * 9}, "not plausible"),
        ({"k": [np.nan] * 9}, "not plausible"),
        ({"k": [500, 0, 3000, 0, 500, 240, 0, 0, 1]}, "principal point"),
        ({"d": [0.1, np.nan, 0, 0]}, "not valid"),
        ({"distortion_model": "double_sphere"}, "not supported"),
        ({"topic": "/cam/image_rect", "r": [1] * 9}, "not a rotation"),
    ],
)
def test_invalid_camera_info_raises(changes, cause):
    with pytest.raises(CalibrationError, match=cause):
        parse_camera(**changes)


def test_opencv_file_is_read(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", RAW.matrix)
    storage.write("distortion_coefficients", np.array([D]).T)
    storage.release()
    assert read_calibration(tmp_path / "camera.yml") == RAW


def format_orb_slam(prefix, camera_type, **distortion):
    values = {"fx": 500, "fy": 500, "cx": 319.5, "cy": 239.5, **distortion}
    lines = [f"{prefix}.{name}: {value}\n" for name, value in values.items()]
    return f'%YAML:1.0\nCamera.type: "{camera_type}"\nCamera.width: 640\nCamera.height: 480\n' + "".join(lines)


VINS_START = "%YAML:1.0\n---\nimage_width: 640\nimage_height: 480\nmodel_type: "
INI = (
    "# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n\nheight\n480\n\n[narrow_stereo]\n\n"
    "camera matrix\n500 0 319.5\n0 500 239.5\n0 0 1\n\ndistortion\n-0.2 0.05 0 0 0\n\n"
    "rectification\n1 0 0\n0 0.96 -0.28\n0 0.28 0.96\n\nprojection\n450 0 310 0\n0 450 230 0\n0 0 1 0\n"
)
FOUR_COEFFICIENTS = replace(RAW, distortion=D[:4])
FISHEYE = replace(FOUR_COEFFICIENTS, lens="equidistant")
FILES = {
    "euroc": (
        "sensor_type: camera\nresolution: [640, 480]\ncamera_model: pinhole\nintrinsics: [500, 500, 319.5, 239.5]\n"
        "distortion_model: radial-tangential\ndistortion_coefficients: [-0.2, 0.05, 0, 0]\n",
        FOUR_COEFFICIENTS,
    ),
    "orb_slam3": (format_orb_slam("Camera1", "PinHole", k1=-0.2, k2=0.05, p1=0, p2=0) + "Camera2.fx: 9\n", RAW),
    "orb_slam3_fisheye": (format_orb_slam("Camera", "KannalaBrandt8", k1=-0.2, k2=0.05, k3=0, k4=0), FISHEYE),
    "vins": (
        VINS_START + "PINHOLE\ndistortion_parameters: {k1: -0.2, k2: 0.05, p1: 0, p2: 0}\n"
        "projection_parameters: {fx: 500, fy: 500, cx: 319.5, cy: 239.5}\n",
        FOUR_COEFFICIENTS,
    ),
    "vins_fisheye": (
        VINS_START + "KANNALA_BRANDT\n"
        "projection_parameters: {k2: -0.2, k3: 0.05, k4: 0, k5: 0, mu: 500, mv: 500, u0: 319.5, v0: 239.5}\n",
        FISHEYE,
    ),
    "ini": (INI, RAW),
    "topic_echo": (f"height: 480\nwidth: 640\ndistortion_model: plumb_bob\nD: {list(D)}\nK: {K}\nP: {P}\n", RAW),
}


@pytest.mark.parametrize("name", FILES)
def test_calibration_format_is_read(tmp_path, name):
    text, expected = FILES[name]
    (tmp_path / "calibration").write_text(text)
    assert read_calibration(tmp_path / "calibration") == expected


def test_unsupported_vins_model_is_named(tmp_path):
    (tmp_path / "camera.yaml").write_text(FILES["vins"][0].replace("PINHOLE", "MEI"))
    with pytest.raises(CalibrationError, match="'MEI' is not supported"):
        read_calibration(tmp_path / "camera.yaml")


def test_rectification_applies_only_to_rectified_topic(tmp_path):
    (tmp_path / "ost.txt").write_text(INI)
    camera, rotation = load_calibration_file(tmp_path / "ost.txt", Settings(), "/image_rect")
    assert (camera, rotation[2, 1]) == (RECTIFIED, 0.28)
    assert load_calibration_file(tmp_path / "ost.txt", Settings(), "/image_raw") == (RAW, None)


@pytest.mark.parametrize(
    ("name", "width", "fx", "lens"),
    [
        ("kalibr_equidistant", 848, 282.02, "equidistant"),
        ("kalibr_radtan", 1280, 816.90, "plumb_bob"),
        ("ros_euroc_left", 752, 458.65, "plumb_bob"),
        ("ros_raspicam", 410, 322.07, "plumb_bob"),
        ("ros_rtabmap_front", 640, 319.16, "plumb_bob"),
    ],
)
def test_real_calibration_is_read(data, tmp_path, name, width, fx, lens):
    path = data / "calibration" / f"{name}.yaml"
    camera = read_calibration(path)
    assert (camera.width, round(camera.fx, 2), camera.lens, camera.is_pinhole) == (width, fx, lens, False)
    (tmp_path / "windows.yaml").write_text("\ufeff" + path.read_text(), encoding="utf-8", newline="\r\n")
    assert read_calibration(tmp_path / "windows.yaml") == camera


def test_image_topic_selects_kalibr_camera(data):
    path = data / "calibration/kalibr_radtan.yaml"
    assert read_calibration(path, image_topic="/stereo/right/image_raw/compressed").fx == pytest.approx(813.782)
    with pytest.raises(CalibrationError, match="/stereo/left, /stereo/right"):
        read_calibration(path, image_topic="/other/image_raw")
