"""Installation hints for optional dependencies."""

_HINTS = {
    "cv2": "pip install opencv-python-headless",
    "onnxruntime": "pip install onnxruntime (onnxruntime-gpu for CUDA; on Jetson, NVIDIA's build of it)",
    **dict.fromkeys(
        ("torch", "onnx", "tensorboard", "huggingface_hub", "safetensors"),
        "pip install torch onnx tensorboard huggingface_hub safetensors",
    ),
    "rclpy": "source your ROS 2 distribution's setup.bash",
    "tf2_ros": "install tf2_ros_py, or give camera_height and camera_pitch and set publish_tf:=false",
}


def get_install_hint(error: ModuleNotFoundError) -> str:
    module = (error.name or "").partition(".")[0]
    hint = _HINTS.get(module, "run `pip install .` in the bev_odom2_ros checkout")
    return f"{module} is not installed: {hint}"
