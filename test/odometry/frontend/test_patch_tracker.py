import cv2
import numpy as np
import pytest

from bev_odom2_ros.odometry.frontend.config import MatchNoiseConfig, SelectorConfig, TrackerConfig
from bev_odom2_ros.odometry.frontend.match_noise import compute_match_information, fill_square_root
from bev_odom2_ros.odometry.frontend.patch_selector import detect_corners
from bev_odom2_ros.odometry.frontend.patch_tracker import SKIP_LEVEL, PatchQueries, track_patches
from bev_odom2_ros.odometry.frontend.patch_warps import compute_warps

from odometry_helpers import CAMERA, compute_numerical_jacobian, create_motion, project_landmarks

PIXELS = np.random.default_rng(1).uniform((150, 150), (490, 330), (100, 2))


def create_texture(seed=0):
    noise = np.random.default_rng(seed).normal(size=(480, 640))
    return sum(25 * sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1.5, 4, 12)) + 128


def track_in_image(target, predicted_pixels, warp, start_level, source=None, max_level=3):
    images = create_texture() if source is None else source, target
    source, target = (CAMERA.build_pyramid(image.clip(0, 255).round().astype(np.uint8)) for image in images)
    levels = (np.full(len(PIXELS), level) for level in (start_level, max_level))
    queries = PatchQueries(PIXELS, predicted_pixels, np.tile(warp, (len(PIXELS), 1, 1)), *levels)
    return track_patches(source, target, queries, TrackerConfig(), MatchNoiseConfig())


@pytest.mark.parametrize(("linear_part", "gain"), [(np.eye(2), 1.0), (np.array([[1.1, 0.1], [-0.05, 1.2]]), 0.6)])
def test_tracker_finds_warped_patches_to_subpixel_precision(linear_part, gain):
    translation = np.array([3.3, -7.6])
    target = cv2.warpAffine(create_texture(), np.c_[linear_part, translation], (640, 480), flags=cv2.INTER_CUBIC)
    expected = PIXELS @ linear_part.T + translation
    tracked = track_in_image(gain * target + 20, expected + np.array([6, -5]), np.linalg.inv(linear_part), 2)
    assert np.quantile(np.linalg.norm(tracked.pixels - expected, axis=1), 0.9) < 0.15
    assert np.mean(tracked.levels == 0) > 0.9


def test_tracker_rejects_most_patches_of_unrelated_image():
    tracked = track_in_image(create_texture(seed=5), PIXELS, np.eye(2), 0, max_level=0)
    assert np.mean(tracked.levels == SKIP_LEVEL) > 0.5


def test_tracker_locates_blurred_patches_on_coarser_levels():
    rng, blurred = np.random.default_rng(2), 0.3 * cv2.blur(create_texture(), (41, 1))
    source, target = (np.roll(blurred, offset, axis=1) + rng.normal(0, 1, blurred.shape) for offset in (0, 20))
    expected = PIXELS + np.array([20, 0])
    fine, fused = (track_in_image(target, expected - [3, 0], np.eye(2), 1, source, level) for level in (0, 3))

    def count_precise(tracked):
        return np.count_nonzero(np.linalg.norm(tracked.pixels - expected, axis=1) < 0.5)

    assert count_precise(fused) > 1.5 * count_precise(fine)
    whitening = fused.whitening[fused.levels != SKIP_LEVEL]
    variance_x, variance_y = np.median(np.linalg.inv(whitening.transpose(0, 2, 1) @ whitening), axis=0).diagonal()
    assert variance_x > 2 * variance_y


def test_tracker_survives_non_finite_prediction():
    tracked = track_in_image(create_texture(), np.full_like(PIXELS, np.nan), np.eye(2), 1)
    assert (tracked.levels == SKIP_LEVEL).all()


@pytest.mark.parametrize("is_ground", [True, False])
def test_warp_matches_central_differences(is_ground):
    motion, pixel = create_motion(normal_xy=(0.02, 0.01)), np.array([400.0, 300.0])
    ray = CAMERA.compute_rays(pixel[None])
    plane = -motion.ground_normal if is_ground else 0.5 * ray[0]

    def transfer_pixel(source_pixel):
        rays = CAMERA.compute_rays(source_pixel[None])
        return project_landmarks(rays, rays @ plane, motion)[0]

    (warp,) = compute_warps(CAMERA, ray, motion, ray @ plane, np.array([is_ground]))
    assert np.linalg.inv(warp) == pytest.approx(compute_numerical_jacobian(transfer_pixel, pixel, 1e-3), abs=1e-6)


def test_whitening_is_square_root_of_information():
    config = MatchNoiseConfig(variance_gain=1.0, min_sigma_px=0.0, edge_aliasing_fraction=0.0)
    whitening = np.empty((2, 2))
    fill_square_root(compute_match_information((9.0, -2.0, 4.0), 0.0, 0, config), whitening)
    assert whitening.T @ whitening == pytest.approx(np.array([[9, -2], [-2, 4]]))


def test_detector_selects_corner_and_skips_textureless_cells():
    image = np.zeros((64, 64), np.float32)
    image[17:, 17:] = 100
    image[28:], image[:, 28:] = image[27], image[:, 27:28]
    corners = detect_corners(image, np.ones(image.shape, bool), 32, SelectorConfig())
    assert corners[0] == pytest.approx([17, 17], abs=2)
    assert len(corners) == 3  # the corner and two edges; the fourth cell is uniform
