import numpy as np
import pytest
from PIL import Image

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mask_file import read_mask
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.odometry.odometer import Odometer

CAMERA = Camera(160, 120, 120.0, 120.0, 79.5, 59.5)
MASK = np.tile(np.arange(160) >= 60, (120, 1))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_read_mask_accepts_png_mode(tmp_path, mode):
    Image.fromarray(255 * MASK.astype(np.uint8)).convert(mode).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(str(tmp_path / "mask.png")), MASK)


def test_read_mask_accepts_16_bits(tmp_path):
    Image.fromarray(np.where(MASK, 60_000, 300).astype(np.uint16)).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(str(tmp_path / "mask.png")), MASK)


def test_odometer_applies_mask_setting(tmp_path):
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    from_file = Odometer(CAMERA, Mount(1.0), Settings(mask=str(tmp_path / "mask.png")))
    from_array = Odometer(CAMERA, Mount(1.0), mask=MASK)
    assert np.array_equal(from_file.virtual_camera.mask, from_array.virtual_camera.mask)
    assert from_file.virtual_camera.mask.mean() < 0.7


def test_odometer_names_missing_mask_file(tmp_path):
    with pytest.raises(SettingsError, match=r"missing\.png"):
        Odometer(CAMERA, Mount(1.0), Settings(mask=str(tmp_path / "missing.png")))
