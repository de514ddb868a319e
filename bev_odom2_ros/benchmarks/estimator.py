"""Times the Python API: stage by stage, and against another program."""

import shlex
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import cv2
import numpy as np

from bev_odom2_ros.benchmarks.looped_sequence import ImageSize, get_looped_sequence
from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Frame
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream

BATCH_FRAME_COUNT = 50  # the two programs alternate in batches, so that both run under the same load


def benchmark_stages(settings: Settings, sizes: Iterable[ImageSize], frame_count: int) -> Iterator[tuple[str, str]]:
    cv2.setNumThreads(settings.threads)
    for width, height in sizes:
        dataset = get_looped_sequence((width, height)).create_dataset(frame_count)
        stream = OdometryStream(dataset, settings, benchmark=True)
        stage_seconds = Counter[str]()
        durations_ms = []
        for _, step in stream:
            stage_seconds.update(step.details.stage_seconds)
            durations_ms.append(1000 * stream.step_duration_s)
        mean_ms = float(np.mean(durations_ms))
        stage_ms = {name: 1000 * seconds / len(durations_ms) for name, seconds in stage_seconds.items()}
        stage_ms["other"] = mean_ms - sum(stage_ms.values())
        breakdown = ", ".join(f"{name} {duration_ms:.1f}" for name, duration_ms in stage_ms.items())
        yield (
            f"{width} x {height}",
            f"{mean_ms:5.1f} ms ({breakdown}); 99 % within {np.quantile(durations_ms, 0.99):.1f} ms",
        )


def benchmark_against_baseline(
    options: DatasetOptions, command: str, frame_count: int | None
) -> Iterator[tuple[str, str]]:
    """`command` gets the camera as arguments and raw grey frames on stdin, and prints each frame's milliseconds."""
    cv2.setNumThreads(options.settings.threads)
    durations_ms: list[float] = []
    baseline_durations_ms: list[float] = []
    with open_dataset(options) as dataset, _start_baseline(command, dataset.camera, dataset.mount) as baseline:
        stream = OdometryStream(dataset, options.settings, benchmark=True)
        timed_frames = ((frame, stream.step_duration_s) for frame, _ in islice(stream, frame_count))
        while batch := list(islice(timed_frames, BATCH_FRAME_COUNT)):
            durations_ms += [1000 * duration_s for _, duration_s in batch]
            baseline_durations_ms += [_measure_baseline_ms(baseline, frame) for frame, _ in batch]
    mean_ms, baseline_mean_ms = np.mean([durations_ms, baseline_durations_ms], axis=1)
    yield "bev-odom2", f"{mean_ms:5.1f} ms a frame, over {len(durations_ms)} frames"
    yield "the peer", f"{baseline_mean_ms:5.1f} ms a frame: {baseline_mean_ms / mean_ms:.2f} times as long"


def _start_baseline(command: str, camera: Camera, mount: Mount) -> subprocess.Popen[bytes]:
    arguments = camera.width, camera.height, camera.fx, camera.cx, camera.cy, mount.height_m, mount.pitch
    return subprocess.Popen(
        [*shlex.split(command), *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def _measure_baseline_ms(baseline: subprocess.Popen[bytes], frame: Frame) -> float:
    assert baseline.stdin is not None
    assert baseline.stdout is not None
    image = frame.image if frame.image.ndim == 2 else cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY)
    try:
        baseline.stdin.write(image.tobytes())
        baseline.stdin.flush()
        return float(baseline.stdout.readline())
    except (BrokenPipeError, ValueError) as error:
        raise SettingsError("the peer must answer each frame with its milliseconds, on a line of their own") from error
