"""The labels of simulated pairs are consistent with their images, after every augmentation."""

import cv2
import numpy as np
import pytest
import torch

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.materials import sample_materials
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.simulation.worlds import build_indoor_scene
from bev_odom2_ros.training import pair_renderer
from bev_odom2_ros.training.augmentation import augment_batch
from bev_odom2_ros.training.landmark_labels import CELL_CENTRES, CELL_RAYS
from bev_odom2_ros.training.pair import mirror_batch
from bev_odom2_ros.training.pair_geometry import PANORAMA_RAYS
from bev_odom2_ros.training.texture_set import TextureSet

from model_helpers import create_simulated_batch

MASK = np.ones((panorama.ROWS, panorama.COLUMNS), bool)
ROW_OFFSETS = np.broadcast_to(np.linspace(-0.5, 0.5, panorama.ROWS, dtype=np.float32)[:, None], MASK.shape)
FLOOR = np.s_[48:112, 32:192]
CAMERA = pair_renderer.CameraState(
    0.0, np.array([0, 0, 0.2]), np.zeros(3), np.array([1.0, 0, 0]), np.array([0, 0, 3.0])
)


@pytest.fixture(scope="module")
def scene() -> Scene:
    rng = np.random.default_rng(0)
    room = build_indoor_scene(rng, np.array([[-3.0, 0, 0], [3, 0, 0]]), 0.2, textures.create_texture_bank(7), 2.0)
    room.ground_material[:] = sample_materials(rng, 1, (textures.NOISE,), (0.02, 0.02), (0.3, 0.3))[0]
    return room


@pytest.fixture(scope="module")
def batch():
    return create_simulated_batch(NetworkConfig.from_preset("lite"), 32)


def render_panorama(scene, camera):
    return pair_renderer.render_radiance(scene, camera, PANORAMA_RAYS, MASK)


def render_ground_coordinates(camera):
    """Return the ground point (x, y) that each pixel below the horizon sees."""
    rays = PANORAMA_RAYS @ camera.rotation.T
    points = camera.position + rays * camera.position[2] / np.maximum(-rays[..., 2:], 0.01)
    return points[..., :2].astype(np.float32)


def compute_floor_error(image, reference):
    return np.abs(image - reference)[FLOOR].mean()


def test_shutter_warp_matches_rows_rendered_at_their_own_times(scene):
    times_s = 0.03 * ROW_OFFSETS[:, 0]
    expected = np.zeros(MASK.shape)
    for row in range(FLOOR[0].start, FLOOR[0].stop):
        state = CAMERA.extrapolate_state(times_s[row])
        rays = PANORAMA_RAYS[row : row + 2] @ state.rotation.T
        expected[row] = scene.render_image(state.position, rays, MASK[:2], state.time_s)[0]
    warped = render_panorama(scene, pair_renderer.add_shutter(scene, CAMERA, ROW_OFFSETS, 0.03, 0.0))
    assert compute_floor_error(warped, expected) < 0.4 * compute_floor_error(render_panorama(scene, CAMERA), expected)


def test_motion_blur_matches_mean_over_exposure(scene):
    expected = np.mean([render_panorama(scene, CAMERA.extrapolate_state(t)) for t in np.linspace(-0.014, 0.014, 15)], 0)
    blurred = render_panorama(scene, pair_renderer.add_shutter(scene, CAMERA, ROW_OFFSETS, 0.0, 0.03))
    assert compute_floor_error(blurred, expected) < 0.4 * compute_floor_error(render_panorama(scene, CAMERA), expected)


def test_flow_label_aligns_rolling_shutter_images(scene):
    global_cameras = CAMERA, CAMERA.extrapolate_state(0.04)
    cameras = [pair_renderer.add_shutter(scene, camera, ROW_OFFSETS, 0.03, 0.0) for camera in global_cameras]
    images = [camera.shutter.warp_image(render_ground_coordinates(camera), MASK) for camera in cameras]

    def compute_alignment_error(label_cameras):
        flow = np.moveaxis(pair_renderer.render_dense_labels(scene, *label_cameras, MASK, 0.2)["flow"], 0, -1)
        first, second = (
            cv2.remap(image, pixels.astype(np.float32), None, cv2.INTER_LINEAR)
            for image, pixels in zip(images, (CELL_CENTRES, CELL_CENTRES + flow), strict=True)
        )
        return np.abs(first - second)[12:26, 8:42].mean()

    assert compute_alignment_error(cameras) < 0.4 * compute_alignment_error(global_cameras)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_pose_and_range_labels_imply_flow_label(batch, is_mirrored):
    labels = {name: value.numpy() for name, value in mirror_batch(batch, torch.full((32,), is_mirrored)).items()}
    points = CELL_RAYS - labels["inverse_range"][:, 0, :, :, None] * labels["translation"][:, None, None]
    expected_flow = panorama.project_points(points @ labels["rotation"][:, None]) - CELL_CENTRES
    errors = np.median(np.abs(expected_flow - np.moveaxis(labels["flow"], 1, -1)), axis=(1, 2, 3))
    assert np.median(errors) < 1e-3  # a rolling shutter or a moving object explains the others
    yaw = np.arctan2(labels["rotation"][:, 1, 0], labels["rotation"][:, 0, 0])
    assert labels["motion"] == pytest.approx(np.column_stack([labels["translation"][:, :2], yaw]), abs=0.03)


def test_augmentation_is_seeded_and_keeps_mask_and_motion(batch):
    augmented, repeated = (augment_batch(batch, torch.Generator().manual_seed(0)) for _ in range(2))
    images = augmented["images"]
    assert torch.equal(images, repeated["images"])
    assert not torch.equal(images, batch["images"])
    assert torch.equal(images, images.clamp(0, 255) * batch["mask"][:, None])
    assert torch.equal(augmented["motion"], batch["motion"])


def test_texture_split_depends_only_on_content(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 12), dtype=np.uint8)
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    (tmp_path / "README.md").write_text("not an image")
    original = TextureSet.from_directory(tmp_path)
    assert (len(original.training_paths), len(original.validation_paths)) == (18, 2)
    (tmp_path / "copy.PNG").write_bytes(original.validation_paths[0].read_bytes())
    with_duplicate = TextureSet.from_directory(tmp_path)
    assert (with_duplicate.training_paths, with_duplicate.sha256) == (original.training_paths, original.sha256)


def test_texture_set_rejects_missing_and_unreadable_images(tmp_path):
    with pytest.raises(SettingsError, match="--textures"):
        TextureSet.from_directory(tmp_path)
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(SettingsError, match=r"broken\.jpg"):
        TextureSet.from_directory(tmp_path)
