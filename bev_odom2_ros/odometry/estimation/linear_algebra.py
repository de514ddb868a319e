"""Small-matrix arithmetic for kernels, which cannot call LAPACK and must not allocate."""

import math

from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel

Vector = tuple[float, float, float]


@compile_kernel
def compute_dot_product(left: Vector, right: Vector) -> float:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


@compile_kernel
def compute_cross_product(left: Vector, right: Vector) -> Vector:
    x, y, z = left
    u, v, w = right
    return y * w - z * v, z * u - x * w, x * v - y * u


@compile_kernel
def multiply_by_transpose(left: Array, right: Array, product: Array) -> None:
    """Set `product` to left right', for 3 x 3 matrices."""
    for i in range(3):
        for j in range(3):
            product[i, j] = left[i, 0] * right[j, 0] + left[i, 1] * right[j, 1] + left[i, 2] * right[j, 2]


@compile_kernel
def compute_rotation_vector(matrix: Array) -> Vector:
    """Return the SO(3) logarithm of `matrix`, for angles below pi."""
    x, y, z = matrix[2, 1] - matrix[1, 2], matrix[0, 2] - matrix[2, 0], matrix[1, 0] - matrix[0, 1]
    norm = math.sqrt(x * x + y * y + z * z) + 1e-15
    gain = math.atan2(norm, matrix[0, 0] + matrix[1, 1] + matrix[2, 2] - 1) / norm
    return x * gain, y * gain, z * gain


@compile_kernel
def rotate_columns(x: float, y: float, z: float, matrix: Array) -> None:
    """Rotate each column of `matrix` in place by the rotation vector (x, y, z), with Rodrigues' formula."""
    angle = math.sqrt(x * x + y * y + z * z) + 1e-15
    x, y, z = x / angle, y / angle, z / angle
    cos, sin = math.cos(angle), math.sin(angle)
    for j in range(3):
        u, v, w = matrix[0, j], matrix[1, j], matrix[2, j]
        axial = (x * u + y * v + z * w) * (1 - cos)
        matrix[0, j] = u * cos + (y * w - z * v) * sin + x * axial
        matrix[1, j] = v * cos + (z * u - x * w) * sin + y * axial
        matrix[2, j] = w * cos + (x * v - y * u) * sin + z * axial


@compile_kernel
def invert_and_solve(system: Array) -> None:
    """Replace [A b] by [A^-1 A^-1 b] by Gauss-Jordan elimination; A is positive definite. The last row is unused."""
    size = len(system) - 1
    for k in range(size):
        pivot = system[k, k]
        system[k, k] = 1.0
        for j in range(size + 1):
            system[k, j] /= pivot
        for i in range(size):
            if i != k:
                factor = system[i, k]
                system[i, k] = 0.0
                for j in range(size + 1):
                    system[i, j] -= factor * system[k, j]
