"""Reads the mask that the `mask` setting names. The odometer needs it, and may not import `formats`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.geometry.camera import MAX_SIDE
from bev_odom2_ros.utils.arrays import Array


def read_mask(path: str) -> Array | None:
    """Return a boolean image that is True where pixels may be used, or None if `path` is empty."""
    if not path:
        return None
    try:
        with Image.open(Path(path).expanduser(), formats=("PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP")) as image:
            if max(image.size) > MAX_SIDE:
                raise SettingsError(f"mask {path} is larger than {MAX_SIDE} pixels a side")
            grey = np.asarray(ImageOps.exif_transpose(image).convert("F"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SettingsError(f"mask {path} cannot be read as an image: {error}") from error
    return np.asarray(grey > grey.max() / 2)
