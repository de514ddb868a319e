import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
import zstandard
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets import writers
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.datasets.trajectory_source import load_trajectory
from bev_odom2_ros.formats import topics
from bev_odom2_ros.formats.bag_reader import list_storage_files, open_bag
from bev_odom2_ros.formats.bag_writer import create_bag

from helpers import convert_bag, read_poses, read_summary


def copy_storage_file(source, output_directory, is_compressed=False):
    (path,) = list_storage_files(source)
    output_directory.mkdir()
    output_path = output_directory / (f"{path.name}.zstd" if is_compressed else path.name)
    output_path.write_bytes(zstandard.compress(path.read_bytes()) if is_compressed else path.read_bytes())
    return output_path


def copy_with_metadata(source, output_directory, **changes):
    metadata_path = shutil.copytree(source, output_directory) / "metadata.yaml"
    metadata = yaml.safe_load(metadata_path.read_text())
    metadata["rosbag2_bagfile_information"].update(changes)
    metadata_path.write_text(yaml.safe_dump(metadata))
    return output_directory


BAG_FORMS = {
    "sqlite3": lambda bag, _: bag,
    "mcap": lambda bag, directory: convert_bag(bag, directory / "mcap"),
    "zstd": lambda bag, directory: convert_bag(bag, directory / "zstd", compression="zstd"),
    "ros1": lambda bag, directory: convert_bag(bag, directory / "ros1.bag"),
    "bare_db3": lambda bag, directory: copy_storage_file(bag, directory / "bare"),
    "bare_zstd": lambda bag, directory: copy_storage_file(bag, directory / "bare", is_compressed=True),
    "no_metadata": lambda bag, directory: (
        copy_storage_file(convert_bag(bag, directory / "mcap"), directory / "bare").parent
    ),
    "unknown_version": lambda bag, directory: copy_with_metadata(bag, directory / "copy", version=99),
    "unknown_storage": lambda bag, directory: copy_with_metadata(bag, directory / "copy", storage_identifier=""),
}


def read_stamps(path, rate_hz=None):
    with open_dataset(DatasetOptions(path, Settings(), rate_hz)) as dataset:
        return [frame.stamp_ns for frame in dataset.frames]


@pytest.mark.parametrize("form", BAG_FORMS)
def test_every_bag_form_gives_same_dataset(street, street_bag, tmp_path, form):
    sequence, samples = street
    with open_dataset(DatasetOptions(BAG_FORMS[form](street_bag, tmp_path), Settings())) as dataset:
        frames = list(dataset.frames)
    assert (dataset.camera, str(dataset.mount), dataset.frame_count) == (sequence.camera, str(sequence.mount), 21)
    assert dataset.ground_truth.planar_poses == pytest.approx(sequence.ground_truth)
    assert [frame.stamp_ns for frame in frames] == sequence.stamps_ns
    assert all(
        (frame.load_image() == expected.image).all() for frame, (expected, _) in zip(frames, samples, strict=True)
    )


def test_bag_and_directory_give_same_trajectory(run_cli, street_bag, street_directory, tmp_path):
    run_cli("run", street_bag, "--out", tmp_path / "bag")
    run_cli("run", street_directory, "--config", street_directory / "settings.yaml", "--out", tmp_path / "directory")
    assert read_poses(tmp_path / "bag") == pytest.approx(read_poses(tmp_path / "directory"), abs=1e-3)


def test_video_gives_similar_trajectory(run_cli, street, street_directory, tmp_path):
    sequence, samples = street
    video = cv2.VideoWriter(str(tmp_path / "video.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (480, 300))
    for frame, _ in samples:
        video.write(np.dstack([frame.image] * 3))
    video.release()
    shutil.copy(street_directory / "camera.yaml", tmp_path)
    run_cli("run", tmp_path / "video.avi", "--config", street_directory / "settings.yaml", "--out", tmp_path / "output")
    assert read_poses(tmp_path / "output") == pytest.approx(sequence.ground_truth, abs=0.4)
    assert np.loadtxt(tmp_path / "output/trajectory.tum")[:, 0] == pytest.approx(sequence.times_s)


def test_missing_topic_error_names_flag(run_cli, run_cli_expecting_error, street_bag, tmp_path):
    def get_error(bag, *flags):
        return run_cli_expecting_error("run", bag, *flags, "--out", tmp_path / "output")

    def remove_topic(topic):
        return convert_bag(street_bag, tmp_path / topic.replace("/", "_"), "mcap", [topic])

    assert "--image-topic one of /camera/image_raw" in get_error(street_bag, "--image-topic", "/other")
    assert "--ground-truth a file or one of" in get_error(street_bag, "--ground-truth", "/other")
    assert "--calibration" in get_error(remove_topic("/camera/camera_info"))
    assert "no camera images" in get_error(remove_topic("/camera/image_raw"))
    bag_without_tf = remove_topic("/tf_static")
    assert "--height and --pitch" in get_error(bag_without_tf)
    run_cli("run", bag_without_tf, "--height", 1.5, "--pitch", 5, "--out", tmp_path / "output")
    assert read_summary(tmp_path / "output")["metrics"]["scale"] == pytest.approx(1, abs=0.02)
    (tmp_path / "invalid.mcap").write_text("invalid")
    assert "cannot be opened as a bag" in get_error(tmp_path / "invalid.mcap")


def test_write_bag_latches_static_tf_in_humble_format(street_bag):
    metadata = yaml.safe_load((street_bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    entries = (entry["topic_metadata"] for entry in metadata["topics_with_message_count"])
    (profiles,) = (entry["offered_qos_profiles"] for entry in entries if entry["name"] == "/tf_static")
    assert yaml.safe_load(profiles)[0]["durability"] == 1


def test_real_ros1_camera_is_read(data):
    options = DatasetOptions(data / "bags/raspicam_one_frame.bag", Settings(camera_height=0.2, camera_pitch=0))
    with open_dataset(options) as dataset:
        (frame,) = dataset.frames
    assert frame.load_image().shape == (dataset.camera.height, dataset.camera.width)


def test_real_fixes_and_wheel_odometry_have_same_length(data):
    path = data / "bags/husky_gnss.bag"
    with open_bag(path) as bag:
        topic_names = [bag.find_topics([name])[0] for name in (topics.NAV_SAT_FIX_TYPE, topics.ODOMETRY_TYPE)]
    trajectories = [load_trajectory(f"{path}:{topic}").trajectory for topic in topic_names]
    gnss_length_m, wheel_length_m = (
        np.linalg.norm(np.diff(trajectory.positions[:: len(trajectory) // 100], axis=0), axis=1).sum()
        for trajectory in trajectories
    )
    assert gnss_length_m > 100
    assert gnss_length_m == pytest.approx(wheel_length_m, rel=0.15)


@pytest.mark.parametrize("form", ["sqlite3", "mcap", "ros1", "bare_db3", "no_metadata"])
def test_truncated_bag_keeps_partial_results(run_cli_expecting_error, street, street_bag, tmp_path, form):
    sequence, _ = street
    bag = BAG_FORMS[form](shutil.copytree(street_bag, tmp_path / "street"), tmp_path)
    (file,) = list_storage_files(bag)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    assert "truncated" in run_cli_expecting_error("run", bag, "--out", tmp_path / "output")
    poses = read_poses(tmp_path / "output")
    assert 7 <= len(poses) <= 14
    assert poses == pytest.approx(sequence.ground_truth[: len(poses)], abs=0.2)
    assert "truncated" in read_summary(tmp_path / "output")["partial"]


def test_bag_with_missing_split_file_is_truncated(street_bag, tmp_path):
    file_names = [list_storage_files(street_bag)[0].name, "street_1.db3"]
    with pytest.raises(RecordingError, match="lacks a file"):
        read_stamps(copy_with_metadata(street_bag, tmp_path / "copy", relative_file_paths=file_names))


@pytest.mark.parametrize("suffix", [".db3", ".bag"])
def test_split_bag_without_metadata_is_read_in_order(street, tmp_path, suffix):
    sequence, samples = street
    (tmp_path / "split").mkdir()
    for number, part in ((9, samples[:10]), (10, samples[10:])):
        bag = tmp_path / str(number)
        writers.write_bag(bag, sequence.camera, sequence.mount, part)
        if suffix == ".bag":
            bag = convert_bag(bag, tmp_path / f"{number}.bag")
        list_storage_files(bag)[0].rename(tmp_path / "split" / f"part_{number}{suffix}")
    assert read_stamps(tmp_path / "split") == sequence.stamps_ns


@pytest.mark.parametrize("header_stamp_ns", [0, 5])
def test_constant_stamps_are_replaced(street, street_bag, tmp_path, header_stamp_ns):
    sequence, _ = street
    with open_bag(street_bag) as source, create_bag(tmp_path / "bag") as bag:
        for topic in source.topic_types:
            for receive_time_ns, message in source.read_timed_messages(topic):
                if hasattr(message, "header"):
                    message.header = bag.builder.build_header(header_stamp_ns, message.header.frame_id)
                bag.write_message(topic, receive_time_ns, message)
    assert read_stamps(tmp_path / "bag") == sequence.stamps_ns
    assert (np.diff(read_stamps(tmp_path / "bag", rate_hz=4.0)) == 250_000_000).all()
    assert load_trajectory(tmp_path / "bag").trajectory.stamps_s * 1e9 == pytest.approx(sequence.stamps_ns)


def test_unconvertible_ros1_topics_are_not_played(tmp_path):
    typestore = get_typestore(Stores.ROS1_NOETIC)
    typestore.register(get_types_from_msg("int32 data", "vendor_msgs/msg/Status"))
    typestore.register(get_types_from_msg("int32 data", "sensor_msgs/msg/Removed"))
    with Ros1Writer(tmp_path / "ros1.bag") as writer:
        for topic, name in (
            ("/a", "vendor_msgs/msg/Status"),
            ("/b", "sensor_msgs/msg/Removed"),
            ("/c", "std_msgs/msg/Int32"),
        ):
            writer.write(writer.add_connection(topic, name, typestore=typestore), 1, b"\7\0\0\0")
    with open_bag(tmp_path / "ros1.bag") as bag:
        assert list(bag.read_serialized(bag.topic_types)) == [("/c", 1, b"\0\1\0\0\7\0\0\0")]


def test_output_bag_holds_trajectory(run_cli, street_bag, tmp_path):
    run_cli("run", street_bag, "--out", tmp_path, "--bag")
    path = tmp_path / "odometry.mcap"
    for source in (path, f"{path}:/tf"):
        trajectory, is_truncated = load_trajectory(source, topics.ODOMETRY_TOPIC)
        assert not is_truncated
        assert trajectory.planar_poses == pytest.approx(read_poses(tmp_path)[-len(trajectory) :])
        assert len(trajectory) >= 20
    with pytest.raises(RecordingError, match="one of /bev_odom2/odom, /tf"):
        load_trajectory(f"{path}:/other")
    with open_bag(path) as bag:
        assert next(bag.read_messages(topics.ODOMETRY_TOPIC)).twist.twist.linear.x == pytest.approx(8, rel=0.03)


@pytest.mark.parametrize(
    ("lens", "distortion"),
    [
        ("plumb_bob", (-0.25, 0.06, 0.001, 0, 0)),
        ("plumb_bob", (0.5, 0.1, 0, 0, 0, 0.8, 0.2, 0)),
        ("equidistant", (0.02, 0.01, 0, 0)),
    ],
)
def test_each_lens_model_gives_similar_trajectory(run_cli, street, tmp_path, lens, distortion):
    sequence, samples = street
    camera = replace(sequence.camera, fx=350.0, fy=350.0, lens=lens, distortion=distortion)
    pixels = np.dstack(np.meshgrid(np.arange(480), np.arange(300))).astype(np.float32).reshape(-1, 1, 2)
    undistort_points = (cv2.fisheye if lens == "equidistant" else cv2).undistortPoints
    source_pixels = undistort_points(pixels, camera.matrix, np.array(distortion, float), P=sequence.camera.matrix)
    distorted_samples = [
        (replace(frame, image=cv2.remap(frame.image, source_pixels.reshape(300, 480, 2), None, cv2.INTER_CUBIC)), pose)
        for frame, pose in samples
    ]
    writers.write_bag(tmp_path / "bag", camera, sequence.mount, distorted_samples)
    run_cli("run", tmp_path / "bag", "--out", tmp_path / "output")
    assert read_poses(tmp_path / "output") == pytest.approx(sequence.ground_truth, abs=0.25)
