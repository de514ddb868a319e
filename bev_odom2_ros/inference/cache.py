"""The per-user cache of TensorRT engines and of the back end that `auto` selected."""

import hashlib
import os
from pathlib import Path

import onnxruntime

from bev_odom2_ros.inference import cuda_driver


def get_cache_directory(*dependencies: object) -> Path:
    """Return a directory that is specific to the runtime version, the GPU and `dependencies`. It may not exist."""
    key = repr((onnxruntime.__version__, cuda_driver.get_gpu_name(), *dependencies))
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "bev_odom2" / hashlib.sha256(key.encode()).hexdigest()[:16]
