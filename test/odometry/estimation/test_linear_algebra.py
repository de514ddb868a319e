import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bev_odom2_ros.odometry.estimation import linear_algebra


@pytest.mark.parametrize("angle", [0, 1e-9, 0.02, 1, 3])
def test_rotation_kernels_match_scipy(angle):
    vector = angle * np.array([2, -3, 6]) / 7
    expected = Rotation.from_rotvec(vector).as_matrix()
    matrix = np.eye(3)
    linear_algebra.rotate_columns(*vector, matrix)
    assert matrix == pytest.approx(expected, abs=1e-12)
    assert linear_algebra.compute_rotation_vector(expected) == pytest.approx(vector, abs=1e-12)


def test_invert_and_solve_matches_numpy():
    rows = np.random.default_rng(0).normal(size=(20, 9))
    system = rows.T @ rows
    matrix, vector = system[:8, :8].copy(), system[:8, 8].copy()
    linear_algebra.invert_and_solve(system)
    assert system[:8, :8] == pytest.approx(np.linalg.inv(matrix))
    assert system[:8, 8] == pytest.approx(np.linalg.solve(matrix, vector))
