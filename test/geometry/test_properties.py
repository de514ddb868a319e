"""Property tests on seeded random inputs."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from bev_odom2_ros.geometry import panorama, rotations, se2
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera

from odometry_helpers import compute_numerical_jacobian


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def test_se2_satisfies_group_axioms(rng):
    a, b, c = rng.uniform(-3, 3, (3, 50, 3)) * [100, 100, 1]
    difference = se2.compute_relative_pose(
        se2.compose_poses(se2.compose_poses(a, b), c), se2.compose_poses(a, se2.compose_poses(b, c))
    )
    assert difference == pytest.approx(0, abs=1e-9)
    assert se2.compose_poses(a, se2.compute_relative_pose(a, b)) == pytest.approx(b)
    assert se2.compose_poses(a[0], b)[7] == pytest.approx(se2.compose_poses(a[0], b[7]))
    for pose in a * rng.choice([0, 1e-12, 1], (50, 3)):
        half = se2.exp(se2.log(pose) / 2)
        assert se2.compose_poses(half, half) == pytest.approx(pose, abs=1e-9)


def test_se2_exp_equals_matrix_exponential(rng):
    x, y, yaw = tangent = rng.uniform(-3, 3, 3)
    expected = expm(np.array([[0, -yaw, x], [yaw, 0, y], [0, 0, 0]]))
    assert se2.exp(tangent) == pytest.approx([*expected[:2, 2], float(rotations.compute_yaw(expected))])
    assert se2.log(se2.exp(tangent)) == pytest.approx(tangent)


def test_composition_jacobians_match_finite_differences(rng):
    a, b = rng.uniform(-1.5, 1.5, (2, 3))
    jacobian_a, jacobian_b = se2.compute_composition_jacobians(a, b)
    assert jacobian_a == pytest.approx(compute_numerical_jacobian(lambda pose: se2.compose_poses(pose, b), a), abs=1e-6)
    assert jacobian_b == pytest.approx(compute_numerical_jacobian(lambda pose: se2.compose_poses(a, pose), b), abs=1e-6)


def test_rotation_conversions_match_scipy(rng):
    angles = rng.uniform(-1, 1, 3) * [3, 1.5, 3]
    expected = Rotation.from_euler("xyz", angles)
    assert rotations.from_angles(*angles) == pytest.approx(expected.as_matrix())
    assert rotations.to_angles(expected.as_matrix()) == pytest.approx(angles)
    assert rotations.from_quaternion(3 * expected.as_quat()) == pytest.approx(expected.as_matrix())
    assert abs(expected.as_quat() @ rotations.quaternion_from_angles(*angles)) == pytest.approx(1)


def test_to_angles_reproduces_rotation_at_gimbal_lock(rng):
    matrix = Rotation.from_euler("xyz", [rng.uniform(-3, 3), np.pi / 2, rng.uniform(-3, 3)]).as_matrix()
    assert rotations.from_angles(*rotations.to_angles(matrix)) == pytest.approx(matrix, abs=1e-9)


def test_projection_inverts_ray_computation(rng):
    pixels = rng.uniform((0, 0), (panorama.COLUMNS, panorama.ROWS), (50, 2))
    assert panorama.project_points(panorama.compute_rays(pixels) * rng.uniform(0.1, 50, (50, 1))) == pytest.approx(
        pixels
    )
    focal = rng.uniform(200, 400)
    camera = VirtualCamera(Camera(320, 240, focal, focal, 160, 120), Mount(1.0, *rng.uniform((0.3, -0.1), (0.7, 0.1))))
    pixels = rng.uniform((0, 120), (320, 240), (50, 2))
    assert camera.project_points(camera.compute_rays(pixels)) == pytest.approx(pixels)


def test_datum_round_trips_planar_positions(rng):
    datum = Datum(*rng.uniform((-80, -180), (80, 180)))
    position = rng.uniform(-20_000, 20_000, 2)
    assert datum.to_plane(*datum.from_plane(*position)) == pytest.approx(position, abs=1e-3)
