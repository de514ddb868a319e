import math

import numpy as np
import pytest

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Frame, GyroSample, WheelSample
from bev_odom2_ros.datasets import writers
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats.bag_writer import create_bag
from bev_odom2_ros.formats.motion_sensors import read_gyro_file, read_wheel_file
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount

STAMPS_NS = [1_700_000_000_000_000_000 + index * 20_000_000 for index in range(5)]
WHEEL_SAMPLES = [
    WheelSample(stamp_ns, np.array([index / 50, 0, index / 100]), np.array([1, 0, 0.5]))
    for index, stamp_ns in enumerate(STAMPS_NS)
]
GYRO_SAMPLES = [GyroSample(stamp_ns, 0.5) for stamp_ns in STAMPS_NS]


def write_dataset(write, path):
    samples = [(Frame(stamp_ns, np.zeros((64, 64), np.uint8)), np.zeros(3)) for stamp_ns in STAMPS_NS]
    camera = Camera(64, 64, 50, 50, 32, 32)
    write(path, camera, Mount(1.0), samples, wheel_samples=WHEEL_SAMPLES, gyro_samples=GYRO_SAMPLES)
    return path


def load_dataset(path, **settings):
    with open_dataset(DatasetOptions(path, Settings(camera_height=1, camera_pitch=0, **settings))) as dataset:
        return dataset


@pytest.mark.parametrize("is_bag", [False, True])
def test_written_inputs_are_read_only_on_request(tmp_path, is_bag):
    path = write_dataset(writers.write_bag if is_bag else writers.write_image_directory, tmp_path / "input")
    assert not load_dataset(path).wheel_samples
    assert not load_dataset(path).gyro_samples
    wheel_source = "/wheel/odom" if is_bag else str(path / "wheel_odometry.tum")
    dataset = load_dataset(path, wheel_odometry=wheel_source, imu="/imu/data" if is_bag else str(path / "imu.csv"))
    assert dataset.gyro_samples == GYRO_SAMPLES
    for sample, expected in zip(dataset.wheel_samples, WHEEL_SAMPLES, strict=True):
        assert sample.stamp_ns == expected.stamp_ns
        assert sample.pose == pytest.approx(expected.pose)
        assert sample.twist == (pytest.approx(expected.twist) if is_bag else None)


def test_unknown_topic_error_lists_candidates(tmp_path):
    with pytest.raises(RecordingError, match="--imu a file or one of /imu/data"):
        load_dataset(write_dataset(writers.write_bag, tmp_path / "input"), imu="/imu")


@pytest.mark.parametrize("has_tf", [False, True])
def test_imu_topic_is_rotated_into_base(tmp_path, has_tf):
    with create_bag(tmp_path / "imu") as bag:
        builder = bag.builder
        if has_tf:
            optical_angles = (-math.pi / 2, 0, -math.pi / 2)
            link = builder.build_transform_stamped(
                builder.build_header(0, "base_link"), "imu", (0, 0, 1), optical_angles
            )
            bag.write_message("/tf_static", 0, builder.build_tf_message([link]))
        for stamp_ns in STAMPS_NS:
            imu = builder.build_imu(builder.build_header(stamp_ns, "imu"), (0.1, -0.5, 0.2))
            imu.linear_acceleration.y = 0.0 if has_tf else -9.8
            bag.write_message("/imu", stamp_ns, imu)
    path = write_dataset(writers.write_image_directory, tmp_path / "input")
    samples = load_dataset(path, imu=f"{tmp_path / 'imu'}:/imu").gyro_samples
    assert [sample.yaw_rate for sample in samples] == pytest.approx([0.5] * 5)


def test_wheel_topic_is_moved_to_base(tmp_path):
    with create_bag(tmp_path / "wheels") as bag:
        builder = bag.builder
        link = builder.build_planar_transform(builder.build_header(0, "base_link"), "axle", np.array([-0.4, 0, 0]))
        bag.write_message("/tf_static", 0, builder.build_tf_message([link]))
        pose, twist = np.array([1, 0, math.pi / 2]), np.array([1, 0, 0.5])
        odometry = builder.build_odometry(builder.build_header(1, "odom"), "axle", pose, np.eye(3), twist, np.eye(3))
        bag.write_message("/odom", 1, odometry)
    path = write_dataset(writers.write_image_directory, tmp_path / "input")
    (sample,) = load_dataset(path, wheel_odometry=f"{tmp_path / 'wheels'}:/odom").wheel_samples
    assert sample.pose == pytest.approx([1, 0.4, math.pi / 2])
    assert sample.twist == pytest.approx([1, 0.2, 0.5])


EUROC_HEADER = "#timestamp [ns]," + ",".join(
    f"{quantity}_RS_S_{axis} [{unit}]" for quantity, unit in (("w", "rad s^-1"), ("a", "m s^-2")) for axis in "xyz"
)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("stamp,wx,wy,wz", "{},0.1,0.2,0.5"),
        ("", "{} 0.1 0.2 0.5"),
        ("Gyro Z (deg/s);Time;Accel Z", "28,64789;{};9,81"),
        ("%time,field.header.stamp,field.angular_velocity.z,field.linear_acceleration.z", "1,{},0.5,9.8"),
        (EUROC_HEADER, "{},0.1,0.2,0.5,0.3,0,9.8"),
        (EUROC_HEADER, "{},0.5,0.1,0.2,9.8,0.3,0"),
    ],
)
def test_gyro_file_gives_yaw_rate(tmp_path, header, row):
    (tmp_path / "imu.csv").write_text("\n".join([header, *map(row.format, STAMPS_NS)]))
    samples = read_gyro_file(tmp_path / "imu.csv")
    assert [sample.stamp_ns for sample in samples] == STAMPS_NS
    assert [sample.yaw_rate for sample in samples] == pytest.approx([0.5] * 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("stamp,wx,wy,wz\n0.1,0,0,45\n0.2,0,0,45", "deg/s"), ("stamp,ax,ay,az\n0.1,0,0,9\n0.2,0,0,9", "wz")],
)
def test_invalid_gyro_file_error_names_cause(tmp_path, text, cause):
    (tmp_path / "imu.csv").write_text(text)
    with pytest.raises(RecordingError, match=cause):
        read_gyro_file(tmp_path / "imu.csv")


def test_wheel_file_may_have_nan_rows(tmp_path):
    (tmp_path / "wheels.csv").write_text("stamp,x,y,yaw\n0.1,0,0,0\n0.2,nan,nan,nan\n0.3,0.2,0,0\n")
    assert [sample.stamp_ns for sample in read_wheel_file(tmp_path / "wheels.csv")] == [100_000_000, 300_000_000]
