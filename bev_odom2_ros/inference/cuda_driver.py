"""Queries of GPU 0 through the CUDA driver API, which needs neither torch nor the CUDA toolkit."""

import ctypes

from bev_odom2_ros.core.errors import ModelError


def _call_driver(function_name: str, *arguments: object) -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ModelError(f"no CUDA driver is installed: {error}") from error
    if status := driver.cuInit(0) or getattr(driver, function_name)(*arguments):
        raise ModelError(f"no CUDA device is usable: {function_name} returned error {status}")


def get_gpu_name() -> str:
    name = ctypes.create_string_buffer(100)
    _call_driver("cuDeviceGetName", name, len(name), 0)
    return name.value.decode()


def get_free_memory_bytes() -> int:
    """Return the device's free memory. The first call creates this process's CUDA context."""
    context = ctypes.c_void_p()
    free_bytes = ctypes.c_size_t()
    total_bytes = ctypes.c_size_t()
    _call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    _call_driver("cuCtxSetCurrent", context)
    _call_driver("cuMemGetInfo_v2", ctypes.byref(free_bytes), ctypes.byref(total_bytes))
    return free_bytes.value


def get_tensorrt_version() -> int:
    try:
        return int(ctypes.CDLL("libnvinfer.so.10").getInferLibVersion())
    except OSError as error:
        raise ModelError(f"cannot load TensorRT 10: {error}") from error
