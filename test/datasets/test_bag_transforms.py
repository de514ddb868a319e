import numpy as np
import pytest

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats.bag_writer import create_bag
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera

OPTICAL_ANGLES_DEG = (-90, 0, -90)
IMAGE_TIMES_NS = (2000, 2100, 2200)


def create_links(height_m=1.0, prefix=""):
    """Each link is a parent, a child, a translation, and roll, pitch and yaw in degrees."""
    return [
        (prefix + "base_footprint", prefix + "base_link", (0, 0, 0.1), (0, 0, 0)),
        (prefix + "base_link", prefix + "camera_link", (0.3, 0, height_m - 0.1), (0, 10, 0)),
        (prefix + "camera_link", prefix + "camera_optical", (0, 0, 0), OPTICAL_ANGLES_DEG),
    ]


def create_pan_link(yaw_deg):
    return "base_link", "camera_link", (0.3, 0, 0.9), (0, 10, yaw_deg)


@pytest.fixture
def load_mount(tmp_path):
    def write_and_load(
        tf_entries, topic="/camera/image_raw", frame_id="camera_optical", rectification=None, **settings
    ):
        with create_bag(tmp_path / "bag") as bag:
            builder = bag.builder
            for tf_topic, time_ns, links in tf_entries:
                transforms = [
                    builder.build_transform_stamped(builder.build_header(time_ns, parent), child, xyz, np.radians(rpy))
                    for parent, child, xyz, rpy in links
                ]
                bag.write_message(tf_topic, time_ns, builder.build_tf_message(transforms))
            for time_ns in IMAGE_TIMES_NS:
                header = builder.build_header(time_ns, frame_id)
                info = builder.build_camera_info(header, Camera(64, 64, 50, 50, 32, 32))
                if rectification is not None:
                    info.r = rectification.ravel()
                bag.write_message(topic.rpartition("/")[0] + "/camera_info", time_ns, info)
                bag.write_message(topic, time_ns, builder.build_image(header, np.zeros((64, 64), np.uint8)))
        with open_dataset(DatasetOptions(tmp_path / "bag", Settings(**settings))) as dataset:
            mount = dataset.mount
        return pytest.approx((mount.height_m, mount.angles_deg["pitch"], mount.x_m), abs=1e-5)

    return write_and_load


EXPECTED_MOUNT = (1.0, 10, 0.3)
GROUND_LINK, CAMERA_LINK, OPTICAL_LINK = create_links()
TF_LAYOUTS = {
    "own_namespace": [(f"/robot{index}/tf_static", 0, create_links(0.5 + index / 2)) for index in range(3)],
    "own_dynamic_over_global_static": [("/tf_static", 0, create_links(2.0)), ("/robot1/tf", 0, create_links())],
    "split_over_namespaces": [("/tf_static", 0, [GROUND_LINK, CAMERA_LINK]), ("/robot1/tf_static", 0, [OPTICAL_LINK])],
    "only_other_namespace": [("/description/tf_static", 0, create_links())],
    "late": [*(("/tf", time_ns, [GROUND_LINK]) for time_ns in range(1500)), ("/tf", 2150, create_links())],
    "moves_before_first_image": [
        ("/tf_static", 0, [GROUND_LINK, OPTICAL_LINK]),
        *(("/tf", time_ns, [create_pan_link(yaw)]) for time_ns, yaw in ((0, 40), (1000, 0), (2100, 0.2))),
    ],
}


@pytest.mark.parametrize("layout", TF_LAYOUTS)
def test_mount_is_read_from_own_robot(load_mount, layout):
    assert load_mount(TF_LAYOUTS[layout], "/robot1/camera/image_raw") == EXPECTED_MOUNT


def test_prefixed_base_frame_is_resolved(load_mount):
    links = create_links(2.0, "alice/") + create_links(prefix="bob/")
    assert load_mount([("/tf_static", 0, links)], frame_id="/bob/camera_optical") == EXPECTED_MOUNT


def test_body_frame_resolves_to_optical_child(load_mount):
    assert load_mount([("/tf_static", 0, create_links())], frame_id="camera_link") == EXPECTED_MOUNT


@pytest.mark.parametrize(("image_name", "pitch_deg"), [("image_raw", 10), ("image_rect", 13)])
def test_rectification_rotates_mount(load_mount, image_name, pitch_deg):
    optical_from_rectified = rotations.from_angles(np.radians(-3), 0.0, 0.0)  # the view turns towards +y, which is down
    mount = load_mount(
        [("/tf_static", 0, create_links())], f"/cam/{image_name}", rectification=optical_from_rectified.T
    )
    assert mount == (1.0, pitch_deg, 0.3)


@pytest.mark.parametrize(
    ("tf_entries", "frame_id", "cause"),
    [
        ([("/robot0/tf_static", 0, create_links())], "camera_optical", "another robot"),
        ([("/tf_static", 0, [("chassis", *CAMERA_LINK[1:]), OPTICAL_LINK])], "camera_optical", "chassis.*--base-frame"),
        ([("/tf_static", 0, [GROUND_LINK, CAMERA_LINK])], "camera_link", "--pitch"),
        (
            [("/tf", 0, create_links()), ("/tf", 2100, [create_pan_link(15)]), ("/tf", 2200, [create_pan_link(0)])],
            "camera_optical",
            "moves.*15.0 deg",
        ),
    ],
)
def test_unusable_tf_is_never_ignored(load_mount, tf_entries, frame_id, cause):
    with pytest.raises(CalibrationError, match=cause):
        load_mount(tf_entries, "/robot1/camera/image_raw", frame_id, camera_height=1.0)


def test_setting_overrides_only_its_own_value(load_mount):
    assert load_mount([("/tf_static", 0, create_links())], camera_pitch=12) == (1.0, 12, 0.3)


def test_height_and_pitch_replace_unusable_tf(load_mount, caplog):
    tf_entries = [("/tf", 0, create_links()), ("/tf", 2100, [create_pan_link(15)])]
    assert load_mount(tf_entries, camera_height=1.1, camera_pitch=12) == (1.1, 12, 0)
    assert "the camera moves" in caplog.text
