import json

import numpy as np
import pytest

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.ros.pose_file import PoseFile


def test_pose_file_adds_variance_for_downtime(tmp_path):
    path = tmp_path / "pose.json"
    pose_file = PoseFile(path)
    assert pose_file.initial_pose is None
    pose_file.write_pose(np.full(3, -1 / 3e10), np.full((3, 3), -1 / 3e10), np.full(3, -1 / 3e10))
    pose_file.write_pose(np.array([1.0, 2, 3]), np.eye(3), np.array([1.2, 0, 0]))
    record = json.loads(path.read_text())
    assert record.keys() == {"unix_time", "pose", "covariance", "velocity"}
    path.write_text(json.dumps(record | {"unix_time": record["unix_time"] - 1000}))
    pose, covariance = PoseFile(path).initial_pose
    assert pose.tolist() == [1, 2, 3]
    assert np.diag(covariance) == pytest.approx([1300**2, 1300**2, 1 + np.pi**2], rel=0.1)


@pytest.mark.parametrize("text", ["camera_height: 1\n", "[1, 2]", '{"pose": [1, 2]}', "x" * 5000])
def test_pose_file_leaves_foreign_file_unchanged(tmp_path, text):
    path = tmp_path / "notes"
    path.write_text(text)
    with pytest.raises(SettingsError, match="notes"):
        PoseFile(path)
    assert path.read_text() == text
