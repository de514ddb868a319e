import math
import re
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.formats.trajectories import read_trajectory
from bev_odom2_ros.geometry.rotations import BODY_FROM_OPTICAL

CLEAN = "1700000000.1 1 2 0 0 0 0 1\n1700000000.2 3 4 0 0 0 1 0\n"
TIMES_S = 1_700_000_000 + np.arange(300) / 10


def create_poses(total_yaw, initial_yaw=0.0):
    """Return x, y and yaw of an arc at 1 m/s."""
    yaw = initial_yaw + np.linspace(0, total_yaw, len(TIMES_S))
    positions = np.cumsum(np.column_stack([np.cos(yaw), np.sin(yaw)]) / 10, axis=0)
    return np.column_stack([positions - positions[0], yaw])


def create_tum_rows(poses, world_from_file=None, base_from_body=None):
    world_from_file = np.eye(3) if world_from_file is None else world_from_file
    base_from_body = np.eye(3) if base_from_body is None else base_from_body
    matrices = world_from_file.T @ Rotation.from_euler("z", poses[:, 2:]).as_matrix() @ base_from_body
    return np.column_stack([TIMES_S, poses * [1, 1, 0] @ world_from_file, Rotation.from_matrix(matrices).as_quat()])


def read_rows(tmp_path, rows, header="", **options):
    np.savetxt(tmp_path / "poses", rows, "%.9f", ",", header=header, comments="")
    return read_trajectory(tmp_path / "poses", **options)


def assert_poses_equal(trajectory, poses):
    error = trajectory.planar_poses - poses
    assert np.abs(error[:, :2]).max() < 0.01
    assert np.abs(np.exp(1j * error[:, 2]) - 1).max() < 1e-3


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# poses\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
        "stamp,x,y,z,qx,qy,qz,qw\n" + CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ";") + ";;;;;;;\n",
        CLEAN.replace(" ", ";").replace(".", ","),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(".1 ", "100000000 ").replace(".2 ", "200000000 "),
        CLEAN + CLEAN,
        "stamp x y z qx qy qz qw note\n" + CLEAN.replace("\n", " checked\n"),
        "stamp,x,y,yaw\n1700000000.1,1,2,0\n1700000000.2,3,4,3.14159265\n",
        "elapsed_time,x,y,yaw,stamp,time_step\n0,1,2,0,1700000000.1,7\n1,3,4,3.14159265,1700000000.2,8\n",
        "sec,nanosec,x_mm,y [cm],yaw (deg)\n1700000000,100000000,1000,200,0\n1700000000,200000000,3000,400,180\n",
        "%time,field.header.stamp,field.header.frame_id,field.pose.x,field.pose.y,theta\n"
        "5,1700000000100000000,odom,1,2,0\n6,1700000000200000000,odom,3,4,3.14159265\n",
        "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z [],v_RS_R_x\n"
        "1700000000100000000,1,2,0,1,0,0,0,9\n1700000000200000000,3,4,0,0,0,0,1,9\n",
        "1700000000100000000,1,2,0,1,0,0,0,9,9,9,\n1700000000200000000,3,4,0,0,0,0,1,9,9,9,\n",
        "time x y z qw qx qy qz\n1700000000.1 1 2 0 1 0 0 0\n1700000000.2 3 4 0 0 0 0 1\n",
    ],
)
def test_read_trajectory_accepts_dialect(tmp_path, text):
    (tmp_path / "poses").write_bytes(text.encode())
    trajectory = read_trajectory(tmp_path / "poses")
    assert trajectory.stamps_s == pytest.approx([1700000000.1, 1700000000.2], abs=1e-6)
    assert trajectory.planar_poses == pytest.approx(np.array([[1, 2, 0], [3, 4, np.pi]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (CLEAN.replace("1700000000.1", "n/a"), "line 1: 'n/a' is not a finite number"),
        (CLEAN.replace("3 4", "nan 4"), "line 2: 'nan' is not a finite number"),
        (CLEAN + "1700000000.3 1", "line 3: 2 values"),
        (CLEAN + CLEAN.replace("1700000000", "1600000000"), "must increase"),
        (CLEAN.replace(".1 ", " ").replace(".2 ", " "), "rounded"),
        (CLEAN.replace(" 1\n", " 0\n"), "no unit quaternion"),
        (CLEAN.replace("3 4", "3000 4000"), "state the units"),
        ("start_time,end_time,x,y,yaw\n1,2,3,4,0\n2,3,3,4,0\n", "several time columns"),
        ("time north east down qx qy qz qw\n" + CLEAN, "north and east axes"),
    ],
)
def test_read_trajectory_error_names_cause(tmp_path, text, cause):
    (tmp_path / "poses").write_text(text)
    with pytest.raises(RecordingError, match=re.escape(cause)):
        read_trajectory(tmp_path / "poses")


PITCHED = Rotation.from_euler("y", 20, degrees=True).as_matrix() @ BODY_FROM_OPTICAL
AXES = {
    "rep_103": (None, None),
    "optical": (BODY_FROM_OPTICAL, BODY_FROM_OPTICAL),
    "pitched_optical": (PITCHED, PITCHED),
    "optical_body_in_z_up_world": (None, BODY_FROM_OPTICAL),
}


@pytest.mark.parametrize("total_yaw", [0.0, 0.3, 7.0])
@pytest.mark.parametrize("order", [[4, 5, 6, 7], [7, 4, 5, 6]], ids=["xyzw", "wxyz"])
@pytest.mark.parametrize("axes", AXES)
def test_axes_and_quaternion_order_are_inferred(tmp_path, axes, order, total_yaw):
    poses = create_poses(total_yaw)
    assert_poses_equal(read_rows(tmp_path, create_tum_rows(poses, *AXES[axes])[:, [0, 1, 2, 3, *order]]), poses)


@pytest.mark.parametrize("initial_yaw", [0.0, 1.5, 3.0])
@pytest.mark.parametrize("yaw_offset", [math.pi, math.pi / 2], ids=["reversing", "sideways"])
def test_rep_103_poses_are_unchanged_for_any_direction_of_travel(tmp_path, initial_yaw, yaw_offset):
    poses = create_poses(0.3, initial_yaw) + np.array([0, 0, yaw_offset])
    assert_poses_equal(read_rows(tmp_path, create_tum_rows(poses)), poses)


def test_unknown_axes_are_rejected_unless_3d(tmp_path):
    opengl_axes = BODY_FROM_OPTICAL @ np.diag([1, -1, -1])
    rows = create_tum_rows(create_poses(1.0), opengl_axes, opengl_axes)
    assert read_rows(tmp_path, rows, require_planar=False).positions == pytest.approx(rows[:, 1:4], abs=1e-8)
    with pytest.raises(RecordingError, match="axes"):
        read_rows(tmp_path, rows)


@pytest.mark.parametrize("axes", ["rep_103", "optical"])
def test_kitti_rows_are_read_in_either_axes(tmp_path, axes):
    poses = create_poses(2.0)
    rows = create_tum_rows(poses, *AXES[axes])
    matrices = np.dstack([Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4]])
    assert_poses_equal(read_rows(tmp_path, matrices.reshape(-1, 12)), poses)


@pytest.mark.parametrize("total_yaw", [0.1, 1.0, 9.0])
@pytest.mark.parametrize("yaw_scale", [1.0, 180 / math.pi], ids=["radians", "degrees"])
def test_yaw_unit_is_inferred_from_course(tmp_path, yaw_scale, total_yaw):
    poses = create_poses(total_yaw)
    assert_poses_equal(read_rows(tmp_path, np.column_stack([TIMES_S, poses * [1, 1, yaw_scale]]), "t,x,y,yaw"), poses)


def test_compass_heading_is_rejected(tmp_path):
    x, y, yaw = create_poses(2.0).T
    with pytest.raises(RecordingError, match="clockwise"):
        read_rows(tmp_path, np.column_stack([TIMES_S, x, y, math.pi / 2 - yaw]), "t,x,y,heading")


@pytest.mark.parametrize("order", [np.r_[:50, 49:300], np.r_[:50, 51, 50, 52:300], np.r_[299:-1:-1]])
def test_poses_are_sorted_with_one_per_stamp(tmp_path, order):
    poses = create_poses(1.0)
    assert_poses_equal(read_rows(tmp_path, create_tum_rows(poses)[order]), poses)


def test_memory_is_proportional_to_pose_count(tmp_path, monkeypatch):
    monkeypatch.setattr("bev_odom2_ros.formats.tables._CHUNK_LINE_COUNT", 500)
    monkeypatch.setattr("bev_odom2_ros.formats.trajectories._CHUNK_POSE_COUNT", 500)
    path = tmp_path / "poses"
    path.write_text(
        "".join(f"{index / 100:.7f} {index / 100:.7f}{' 0.0000000' * 5} 1.0000000\n" for index in range(30_000))
    )
    tracemalloc.start()
    read_trajectory(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * path.stat().st_size
