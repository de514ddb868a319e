"""Public dataset layouts: KITTI raw on a real drive, the others on synthetic files."""

import shutil

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.geometry import se2

TIMES_US = (1326030975726043, 1326030975926043)
STAMPS_NS = [time_us * 1000 for time_us in TIMES_US]
BLANK_IMAGE = np.zeros((300, 480), np.uint8)


def load_dataset(path, **settings):
    with open_dataset(DatasetOptions(path, Settings(**{"camera_height": 1.4} | settings))) as dataset:
        return dataset


def write_images(directory, suffix, image, names=TIMES_US):
    directory.mkdir(parents=True)
    for name in names:
        cv2.imwrite(str(directory / f"{name}{suffix}"), image)


def assert_stamps_and_motion(dataset):
    """The ground truth of each test moves 1 m forwards and turns 0.1 rad to the right."""
    assert [frame.stamp_ns for frame in dataset.frames] == STAMPS_NS
    assert se2.compute_relative_pose(*dataset.ground_truth.planar_poses) == pytest.approx([1, 0, -0.1], abs=1e-4)


def test_nclt_layout_is_read(tmp_path):
    directory = tmp_path / "2012-01-08"
    raw = np.zeros((1232, 1616), np.uint8)
    raw[1049 + 3, 400 + 5] = 255  # the top left pixel, once undistorted and upright
    write_images(directory / "lb3/Cam5", ".tiff", raw)
    (directory / "groundtruth_2012-01-08.csv").write_text(
        f"{TIMES_US[0] - 9},nan,nan,nan,nan,nan,nan\n{TIMES_US[0]},5,7,0,0,0,1.5708\n{TIMES_US[1]},5,8,0,0,0,1.6708\n"
    )
    with pytest.raises(CalibrationError, match="U2D_Cam5"):
        load_dataset(directory)
    (tmp_path / "U2D_Cam5_1616X1232.txt").write_text("# 1616, 1232\n1049 400 1052.0 405.0\n")
    dataset = load_dataset(directory)
    assert_stamps_and_motion(dataset)
    assert dataset.mount.angles_deg == {"pitch": 0.31, "roll": 0.1, "yaw": -0.75}
    assert dataset.camera.cx == 427.331
    image = dataset.frames[0].load_image()
    assert (image.shape, image[0, 0], image.sum()) == ((600, 900), 255, 255)


def test_robotcar_layout_is_read(tmp_path):
    mosaic = np.zeros((1024, 1024), np.uint8)
    mosaic[200:400:2, 100::2] = 200  # red
    write_images(tmp_path / "mono_rear", ".png", mosaic)
    rows, columns = np.indices((1024, 1024), float)
    np.stack([columns + 100, rows]).tofile(tmp_path / "mono_rear_distortion_lut.bin")
    (tmp_path / "gps").mkdir()
    poses = (
        f"{time_us},INS_SOLUTION_GOOD,51,-1,110,5735000,{620000 + index},-110,30U,0,0,0,0,0,{1.5708 + index / 10}"
        for index, time_us in enumerate(TIMES_US)
    )
    (tmp_path / "gps/ins.csv").write_text("\n".join(["timestamp,ins_status", *poses]))
    dataset = load_dataset(tmp_path)
    assert_stamps_and_motion(dataset)
    assert dataset.mount.angles_deg == {"pitch": 12.0, "roll": -1.6, "yaw": 179.18}
    assert (dataset.mount.x_m, dataset.mount.y_m) == (-0.33, 0.04)
    image = dataset.frames[0].load_image()
    assert (image.shape, image[5, 5], image[300, 5]) == ((512, 1024), pytest.approx(60, abs=1), 0)


@pytest.mark.parametrize("subdirectory", ["", "cam_front_left"])
def test_zjh_vo_layout_is_read(tmp_path, street_directory, subdirectory):
    write_images(tmp_path / "cam_front_left", ".jpg", BLANK_IMAGE, ["1700000009.95", "1700000010.05"])
    (tmp_path / "tum_gt.txt").write_text("1700000009 0 0 0 0 0 0 1\n1700000011 2 0 0 0 0 0 1\n")
    dataset = load_dataset(tmp_path / subdirectory, camera_pitch=0, calibration=str(street_directory / "camera.yaml"))
    assert [frame.stamp_ns for frame in dataset.frames] == [1700000009_950000000, 1700000010_050000000]
    assert dataset.ground_truth.positions[-1, 0] == 2


@pytest.mark.parametrize("subdirectory", ["", "mav0", "mav0/cam0"])
def test_euroc_layout_is_read(tmp_path, subdirectory):
    camera_directory = tmp_path / "mav0/cam0"
    write_images(camera_directory / "data", ".png", BLANK_IMAGE, ["a", "b"])
    (camera_directory / "data.csv").write_text(
        f"#timestamp [ns],filename\r\n{STAMPS_NS[0]},a.png\r\n{STAMPS_NS[1]},b.png"
    )
    (camera_directory / "sensor.yaml").write_text(
        "resolution: [480, 300]\nintrinsics: [400, 400, 240, 150]\ndistortion_coefficients: [0, 0, 0, 0]\n"
    )
    (tmp_path / "mav0/state_groundtruth_estimate0").mkdir()
    (tmp_path / "mav0/state_groundtruth_estimate0/data.csv").write_text(
        "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []\n"
        f"{STAMPS_NS[0]},0,0,0,1,0,0,0\n{STAMPS_NS[1]},1,0,0,0.99875,0,0,-0.04998\n"
    )
    dataset = load_dataset(tmp_path / subdirectory, camera_pitch=0)
    assert_stamps_and_motion(dataset)
    assert dataset.camera.fx == 400


def test_tum_rgbd_layout_is_read(tmp_path, street_directory):
    times = [f"{time_us / 1e6:.6f}" for time_us in TIMES_US]
    write_images(tmp_path / "rgb", ".png", BLANK_IMAGE, times)
    write_images(tmp_path / "depth", ".png", BLANK_IMAGE.astype(np.uint16), [1, 2, 3])
    shutil.copy(street_directory / "camera.yaml", tmp_path / "Camera.YAML")
    rows = "".join(f"{time} rgb/{time}.png\n" for time in times)
    (tmp_path / "rgb.txt").write_text("# color images\n# file: 'run_2.bag'\n# timestamp filename\n" + rows)
    (tmp_path / "groundtruth.txt").write_text(  # the optical frame in a world with z up
        f"# timestamp tx ty tz qx qy qz qw\n{times[0]} 0 0 0.6 -0.5 0.5 -0.5 0.5\n"
        f"{times[1]} 1 0 0.6 -0.474386 0.524365 -0.524365 0.474386\n"
    )
    assert_stamps_and_motion(load_dataset(tmp_path, camera_pitch=0))


def test_kitti_raw_drive_is_read(data):
    dataset = load_dataset(data / "kitti-raw/2011_09_26/2011_09_26_drive_0005_sync", camera_pitch=0)
    assert (dataset.frame_count, dataset.camera.width) == (154, 1242)
    assert dataset.frames[0].stamp_ns == 1317042272_345808896
    poses = dataset.ground_truth.planar_poses
    forward_m, left_m, _ = se2.compute_relative_pose(poses[:-1], poses[1:]).sum(axis=0)
    assert (forward_m, left_m) == pytest.approx((69, 0), abs=1.5)


def test_missing_pitch_gives_warning(street_directory, street_bag):
    assert "pitch" in load_dataset(street_directory).mount_warning
    assert not load_dataset(street_directory, camera_pitch=0).mount_warning
    assert not load_dataset(street_bag).mount_warning


def test_calibration_for_rotated_images_names_exif(tmp_path, street_directory):
    write_images(tmp_path / "images", ".png", BLANK_IMAGE.T)
    with pytest.raises(CalibrationError, match="EXIF"):
        load_dataset(tmp_path, calibration=str(street_directory / "camera.yaml"))
