"""Injects camera, timing and sensor faults into a rendered clip. A fault's `strength` is from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, GyroSample, WheelSample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.simulation.motion_sensors import GyroErrors, SlipEvent, WheelErrors, simulate_gyro, simulate_wheels
from bev_odom2_ros.simulation.sequence import SimulatedSequence
from bev_odom2_ros.utils.arrays import Array

_FIRST_FAULTY_FRAME = 4
_RECOVERY_FRAME_COUNT = 4  # after a temporary fault


@dataclass(frozen=True)
class ClipFrame:
    stamp_ns: int  # as the camera's driver reports it
    time_s: float  # since the sequence's start; the ground truth is evaluated at this time
    image: Array


@dataclass(frozen=True)
class Clip:
    """The inputs of one odometer run."""

    camera: Camera
    mount: Mount  # as stated to the odometer
    frames: list[ClipFrame]


Fault = Callable[[Clip, np.random.Generator, float], Clip]
SampleT = TypeVar("SampleT", WheelSample, GyroSample)


def _interpolate(first: float, last: float, strength: float) -> float:
    return first + strength * (last - first)


def _sample_window(clip: Clip, rng: np.random.Generator, strength: float) -> range:
    """Return the indices of up to 20 consecutive frames."""
    available_count = max(len(clip.frames) - _FIRST_FAULTY_FRAME - _RECOVERY_FRAME_COUNT, 1)
    length = min(round(_interpolate(1, 20, strength)), available_count)
    start = _FIRST_FAULTY_FRAME + int(rng.integers(available_count - length + 1))
    return range(start, start + length)


def _transform_images(clip: Clip, transform: Callable[[int, Array], Array]) -> Clip:
    """Replace each image with `transform(index, image)`, rounded to 8 bits."""
    images = (np.clip(np.rint(transform(index, frame.image)), 0, 255) for index, frame in enumerate(clip.frames))
    frames = [replace(frame, image=image.astype(np.uint8)) for frame, image in zip(clip.frames, images, strict=True)]
    return replace(clip, frames=frames)


def _shift_stamps(clip: Clip, indices: range, offset_s: float) -> Clip:
    frames = [
        replace(frame, stamp_ns=frame.stamp_ns + round(offset_s * NS_PER_S)) if index in indices else frame
        for index, frame in enumerate(clip.frames)
    ]
    return replace(clip, frames=frames)


# Timing.


def repeat_frames(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """Publish each image two to four times, with evenly spaced stamps."""
    copy_count = round(_interpolate(2, 4, strength))
    start = int(rng.integers(_FIRST_FAULTY_FRAME + 1))
    frames = clip.frames[:start]
    for frame, following in zip(clip.frames[start:], clip.frames[start + 1 :], strict=False):
        for index in range(copy_count):
            delay_s = (following.time_s - frame.time_s) * index / copy_count
            frames.append(ClipFrame(frame.stamp_ns + round(delay_s * NS_PER_S), frame.time_s + delay_s, frame.image))
    return replace(clip, frames=[*frames, clip.frames[-1]])


def repeat_with_codec_noise(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    sigma = _interpolate(0.3, 1.5, rng.random())
    return _transform_images(
        repeat_frames(clip, rng, strength / 2), lambda _, image: image + sigma * rng.standard_normal(image.shape, "f")
    )


def freeze_camera(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    window = _sample_window(clip, rng, strength)
    frozen_image = clip.frames[window.start - 1].image
    return _transform_images(clip, lambda index, image: frozen_image if index in window else image)


def drop_frames(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    window = _sample_window(clip, rng, strength)
    return replace(clip, frames=clip.frames[: window.start] + clip.frames[window.stop :])


def stamp_in_bursts(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """Stamp frames on arrival, in bursts of two to five."""
    burst_size = round(_interpolate(2, 5, strength))
    spacing_ns = round(rng.uniform(1e-4, 3e-3) * NS_PER_S)
    frames = clip.frames[: int(rng.integers(2 * _FIRST_FAULTY_FRAME))]
    for start in range(len(frames), len(clip.frames), burst_size):
        burst = clip.frames[start : start + burst_size]
        frames += [
            replace(frame, stamp_ns=burst[-1].stamp_ns + index * spacing_ns) for index, frame in enumerate(burst)
        ]
    return replace(clip, frames=frames)


def jump_clock(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """Step the clock by 0.3 s to 3 hours, in either direction."""
    indices = range(_sample_window(clip, rng, 0).start, len(clip.frames))
    return _shift_stamps(clip, indices, rng.choice([-1, 1]) * 10 ** _interpolate(-0.5, 4, strength))


def corrupt_one_stamp(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    offset_s = rng.choice([-1, 1]) * 10 ** _interpolate(-0.5, 6, strength)
    return _shift_stamps(clip, _sample_window(clip, rng, 0), offset_s)


# Images.


def blank_frames(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    window = _sample_window(clip, rng, strength)
    level = rng.choice([0, 12, 255])
    return _transform_images(clip, lambda index, image: rng.normal(level, 2, image.shape) if index in window else image)


def add_lens_dirt(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    width, height = clip.camera.width, clip.camera.height
    opacity = np.zeros((height, width), np.float32)
    for x, y, size in rng.random((round(_interpolate(10, 120, strength)), 3)).tolist():
        radius = round(width * _interpolate(0.006, 0.03, size))
        cv2.circle(opacity, (round(x * width), round(y * height)), radius, (rng.uniform(0.4, 0.9),), cv2.FILLED)
    gain = 1 - cv2.GaussianBlur(opacity, (0, 0), width / 300)
    return _transform_images(clip, lambda _, image: image * gain)


def add_led_bands(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """Modulate the rows' gain, as mains lighting does with a rolling shutter."""
    row_phases = np.linspace(0, math.tau * rng.uniform(2, 10), clip.camera.height)[:, None]
    phase_step = rng.uniform(0, math.pi)
    amplitude = _interpolate(0.05, 0.45, strength)
    return _transform_images(
        clip, lambda index, image: image * (1 + amplitude * np.sin(row_phases + index * phase_step))
    )


def add_headlight(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """Light the scene with a beam that is fixed to the camera, and has a sharp edge and rings."""
    x, y = np.meshgrid(np.linspace(-1, 1, clip.camera.width), np.linspace(-1, 1, clip.camera.height))
    radius = np.hypot(x / rng.uniform(0.6, 0.9), (y - rng.uniform(0.3, 0.6)) / rng.uniform(0.6, 0.9))
    rings = 1 + 0.3 * strength * np.sin(rng.uniform(20, 45) * radius)
    ambient = _interpolate(0.6, 0.1, strength)
    gain = ambient + (1 - ambient) * rings / (1 + np.exp(np.minimum(60 * (radius - 1), 50)))
    return _transform_images(clip, lambda _, image: image * gain + rng.standard_normal(image.shape, "f"))


# Mount.


def misstate_pitch(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    """State a pitch from 2 degrees off to the true one's negative."""
    error = _interpolate(math.radians(2), 2 * clip.mount.pitch, strength) * rng.choice([-1, -1, 1])
    return replace(clip, mount=replace(clip.mount, pitch=clip.mount.pitch + error))


def rotate_upside_down(clip: Clip, rng: np.random.Generator, strength: float) -> Clip:
    return _transform_images(clip, lambda _, image: image[::-1, ::-1])


# In the order in which they act between the scene and the odometer.
CLIP_FAULTS: dict[str, Fault] = {
    "headlight": add_headlight,
    "led_bands": add_led_bands,
    "lens_dirt": add_lens_dirt,
    "upside_down": rotate_upside_down,
    "wrong_pitch": misstate_pitch,
    "blank": blank_frames,
    "frozen": freeze_camera,
    "repeats": repeat_frames,
    "noisy_repeats": repeat_with_codec_noise,
    "gap": drop_frames,
    "bursts": stamp_in_bursts,
    "clock_jump": jump_clock,
    "wrong_stamp": corrupt_one_stamp,
}

SENSOR_FAULTS = ("none", "slip", "zero", "reversed", "silent", "nan", "reset", "wrong_clock")


def simulate_faulty_sensors(
    sequence: SimulatedSequence, fault: str, fault_start_s: float, rng: np.random.Generator
) -> tuple[list[WheelSample], list[GyroSample]]:
    """Return wheel and gyro samples with random calibration errors, and one of `SENSOR_FAULTS` from `fault_start_s`."""
    slip_events = {
        "slip": (SlipEvent(fault_start_s, fault_start_s + rng.uniform(0.5, 2), rng.uniform(0.3, 3)),),
        "zero": (SlipEvent(fault_start_s, math.inf, 0.0),),
        "reversed": (SlipEvent(0.0, math.inf, -1.0),),
    }
    clock_error_s = rng.uniform(1, 100) if fault == "wrong_clock" else 0.0
    wheel_errors = WheelErrors(
        scale=rng.uniform(0.9, 1.1),
        yaw_scale=rng.uniform(0.8, 1.2),
        latency_s=rng.uniform(-0.1, 0.2) + clock_error_s,
        slip_events=slip_events.get(fault, ()),
    )
    gyro_errors = GyroErrors(
        scale=-1.0 if fault == "reversed" else rng.uniform(0.98, 1.02),
        bias=rng.normal(0, 0.02),
        latency_s=rng.uniform(-0.05, 0.1) + clock_error_s,
    )
    wheels, gyro = simulate_wheels(sequence, wheel_errors), simulate_gyro(sequence, gyro_errors)
    start_ns = sequence.stamps_ns[0] + round(fault_start_s * NS_PER_S)
    (valid_wheels, faulty_wheels), (valid_gyro, faulty_gyro) = (
        _split_samples(wheels, start_ns),
        _split_samples(gyro, start_ns),
    )
    if fault == "silent":
        return valid_wheels, valid_gyro
    if fault == "nan":
        faulty_wheels = [WheelSample(sample.stamp_ns, np.full(3, np.nan)) for sample in faulty_wheels]
        faulty_gyro = [GyroSample(sample.stamp_ns, math.nan) for sample in faulty_gyro]
    if fault == "reset":
        poses = np.array([sample.pose for sample in faulty_wheels])
        poses = se2.compute_relative_pose(poses[0], poses)
        faulty_wheels = [replace(sample, pose=pose) for sample, pose in zip(faulty_wheels, poses, strict=True)]
    return valid_wheels + faulty_wheels, valid_gyro + faulty_gyro


def _split_samples(samples: Sequence[SampleT], stamp_ns: int) -> tuple[list[SampleT], list[SampleT]]:
    count = sum(sample.stamp_ns < stamp_ns for sample in samples)
    return list(samples[:count]), list(samples[count:])
