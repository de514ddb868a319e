"""Thread limits that the entry points set before they import NumPy."""

import os


def limit_library_threads() -> None:
    """OpenBLAS threads only busy-wait on small matrices, and each video decoder thread buffers frames."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FFMPEG_THREADS", "2")
