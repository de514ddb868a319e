import pytest

from bev_odom2_ros.ros.frame_tree import FrameTree


@pytest.mark.parametrize(
    ("links", "expected_root", "expected_conflict"),
    [
        ([("base_link", "base_footprint", True)], "base_link", ""),
        ([("base_footprint", "base_link", True)], "base_footprint", ""),
        ([("base_footprint", "chassis", True), ("chassis", "base_link", True)], "base_footprint", ""),
        ([("base_footprint", "base_link", True), ("odom", "base_footprint", False)], "base_footprint", "odom"),
        ([("base_footprint", "base_link", False)], "base_link", "base_footprint"),
        ([("odom", "base_link", True)], "base_link", "odom"),
        ([("world", "base_link", True)], "base_link", "world"),
        ([("a", "base_link", True), ("b", "a", True), ("a", "b", True)], "b", "a"),
    ],
)
def test_find_robot_root_climbs_only_static_robot_links(links, expected_root, expected_conflict):
    tree = FrameTree()
    for link in links:
        tree.add_link(*link)
    root = tree.find_robot_root("base_link", "odom")
    assert (root, tree.get_parent_frame(root)) == (expected_root, expected_conflict)
