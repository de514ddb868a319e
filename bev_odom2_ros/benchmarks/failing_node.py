"""The odometry node with injected back-end faults: `python -m THIS_MODULE DIRECTORY --ros-args ...`.

Inference raises while DIRECTORY/`FAILURE_FILENAME` exists, and blocks while DIRECTORY/`STALL_FILENAME` exists.
"""

import sys
import time
from pathlib import Path
from typing import Any

from bev_odom2_ros.ros.executables import odometry_node
from bev_odom2_ros.utils import threads

FAILURE_FILENAME = "inference_fails"
STALL_FILENAME = "inference_stalls"
STALLED_FILENAME = "inference_is_stalled"  # created once a call blocks


def patch_onnx_runtime(flag_directory: Path) -> None:
    threads.limit_library_threads()  # must precede the import of NumPy
    from bev_odom2_ros.inference.onnx_backend import Session

    original_call = Session.__call__

    def call_with_faults(session: Session, inputs: dict[str, Any]) -> Any:
        while (flag_directory / STALL_FILENAME).exists():
            (flag_directory / STALLED_FILENAME).touch()
            time.sleep(0.05)
        if (flag_directory / FAILURE_FILENAME).exists():
            inputs = dict.fromkeys(inputs, "not a tensor")
        return original_call(session, inputs)

    Session.__call__ = call_with_faults  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    patch_onnx_runtime(Path(sys.argv[1]))
    odometry_node()
