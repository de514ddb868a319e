"""Times the commands, each in a new process."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
import psutil

from bev_odom2_ros.benchmarks.looped_sequence import FRAME_INTERVAL_NS, ImageSize, LoopedSequence, get_looped_sequence
from bev_odom2_ros.core.errors import OdometryError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets import writers
from bev_odom2_ros.datasets.sidecar_files import CALIBRATION_FILENAME
from bev_odom2_ros.formats import results
from bev_odom2_ros.formats.camera_calibration import write_calibration, write_mount
from bev_odom2_ros.formats.trajectories import format_tum_line

POLL_INTERVAL_S = 0.02
EVAL_POSE_COUNTS = (1_000, 100_000)
REFERENCE_IMAGE_SIZE = (640, 480)  # at which parallel runs and `report` are timed too
_FORWARDED_SETTINGS = ("model", "backend", "precision", "estimator", "threads")
_VIDEO_FILENAME = "sequence.mp4"


@dataclass(frozen=True)
class _Timing:
    total_s: float
    first_step_s: float
    peak_resident_mb: float


def benchmark_run_command(
    settings: Settings, sizes: Iterable[ImageSize], frame_count: int
) -> Iterator[tuple[str, str]]:
    for size in sizes:
        with tempfile.TemporaryDirectory() as directory:
            yield from _benchmark_image_size(Path(directory), settings, size, frame_count)


def benchmark_other_commands() -> Iterator[tuple[str, str]]:
    yield "--help", f"{min(_time_command('--help').total_s for _ in range(3)):.2f} s"
    with tempfile.TemporaryDirectory() as directory:
        estimate_path = Path(directory) / "estimate.tum"
        ground_truth_path = Path(directory) / "ground_truth.tum"
        for pose_count in EVAL_POSE_COUNTS:
            yaws = np.sin(np.arange(pose_count) / 300)
            poses = np.column_stack([np.cumsum(np.cos(yaws)), np.cumsum(np.sin(yaws)), yaws])
            for path, scale in ((estimate_path, 1.01), (ground_truth_path, 1.0)):
                path.write_text("".join(map(format_tum_line, count(0, FRAME_INTERVAL_NS), poses * scale)))
            timing = _time_command("eval", estimate_path, ground_truth_path)
            yield f"`eval`, {pose_count:,} poses", f"{timing.total_s:.2f} s"


def _benchmark_image_size(
    directory: Path, settings: Settings, size: ImageSize, frame_count: int
) -> Iterator[tuple[str, str]]:
    width, height = size
    sequence = get_looped_sequence(size)
    config_path = directory / "mount.yaml"
    write_mount(config_path, sequence.mount)
    flags = [f"--config={config_path}", *(f"--{name}={getattr(settings, name)}" for name in _FORWARDED_SETTINGS)]
    for index, (label, input_path) in enumerate(_write_inputs(directory, sequence, frame_count)):
        output_directory = directory / str(index)
        trajectory_path = output_directory / results.TRAJECTORY_FILENAME
        timing = _time_command("run", input_path, *flags, "--out", output_directory, trajectory_path=trajectory_path)
        frames_per_s = json.loads((output_directory / results.SUMMARY_FILENAME).read_text())["frames_per_s"]
        yield (
            f"{width} x {height}, {label}",
            f"{frames_per_s:4.0f} frames/s; first step after {timing.first_step_s:.1f} s, "
            f"total {timing.total_s:.1f} s; {timing.peak_resident_mb:.0f} MB",
        )
    if size == REFERENCE_IMAGE_SIZE:
        video_path = directory / _VIDEO_FILENAME
        timing = _time_command("run", video_path, video_path, *flags, "--out", directory / "parallel")
        yield "two videos in parallel", f"total {timing.total_s:.1f} s"
        timing = _time_command("report", output_directory, "--out", directory / "report.html")
        yield "`report` on one run", f"{timing.total_s:.1f} s"


def _time_command(command: str, *arguments: object, trajectory_path: Path | None = None) -> _Timing:
    """The first step is timed by polling `trajectory_path` for its second line."""
    command_line = [sys.executable, "-m", "bev_odom2_ros", command, *map(str, arguments)]
    first_step_s = 0.0
    peak_resident_bytes = 0
    start_s = time.perf_counter()
    with psutil.Popen(command_line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak_resident_bytes = max(peak_resident_bytes, process.memory_info().rss)
            if trajectory_path and not first_step_s and _count_lines(trajectory_path) > 1:
                first_step_s = time.perf_counter() - start_s
            time.sleep(POLL_INTERVAL_S)
        if process.returncode:
            raise OdometryError(f"`bev-odom2 {command}` failed: {process.stderr.read()}")
    return _Timing(time.perf_counter() - start_s, first_step_s, peak_resident_bytes / 1e6)


def _count_lines(path: Path) -> int:
    return path.read_text().count("\n") if path.exists() else 0


def _write_inputs(directory: Path, sequence: LoopedSequence, frame_count: int) -> Iterator[tuple[str, Path]]:
    """Yield a label and a path that exists until the next iteration. Bags and videos have colour, as real ones do."""
    for label, write_dataset, image_format in (
        ("directory, PNG", writers.write_image_directory, ".png"),
        ("directory, JPEG", writers.write_image_directory, ".jpg"),
        ("bag, raw", writers.write_bag, "rgb8"),
        ("bag, JPEG", writers.write_bag, "jpeg"),
    ):
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            path = Path(temporary_directory) / "sequence"
            write_dataset(path, sequence.camera, sequence.mount, islice(sequence, frame_count), image_format)
            yield label, path
    _write_video(directory / _VIDEO_FILENAME, sequence, frame_count)
    yield "video", directory / _VIDEO_FILENAME


def _write_video(path: Path, sequence: LoopedSequence, frame_count: int) -> None:
    """Also write its calibration into the same directory. The codec accepts only even sizes."""
    width, height = (side // 2 * 2 for side in (sequence.camera.width, sequence.camera.height))
    camera = sequence.camera.scale_image(1, width, height)
    write_calibration(path.with_name(CALIBRATION_FILENAME), camera)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), NS_PER_S / FRAME_INTERVAL_NS, (width, height))
    for frame, _ in islice(sequence, frame_count):
        writer.write(cv2.cvtColor(frame.image[:height, :width], cv2.COLOR_GRAY2BGR))
    writer.release()
