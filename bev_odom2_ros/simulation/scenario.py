"""The specification of a simulated sequence: the robot, its camera, its motion and the disturbances."""

import math
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.simulation.obstacles import Obstacle
from bev_odom2_ros.simulation.randomized_worlds import Environment
from bev_odom2_ros.simulation.sensor import Sensor
from bev_odom2_ros.utils.arrays import Array

TIME_STEP_S = 0.002


@dataclass(frozen=True)
class MotionSegment:
    """A constant body velocity: `forward` and `left` in m/s, and `yaw_rate_deg` in degrees per second."""

    seconds: float
    forward: float = 0.0
    yaw_rate_deg: float = 0.0
    left: float = 0.0


@dataclass(frozen=True)
class Scenario:
    description: str
    mount: Mount
    segments: tuple[MotionSegment, ...]
    indoors: bool = False
    seed: int = 0
    rate_hz: float = 10.0
    size: tuple[int, int] = (480, 300)
    fov_deg: float = 80.0  # horizontal
    fisheye: bool = False
    sensor: Sensor = Sensor()  # noqa: RUF009 (it is frozen)
    attitude_noise_deg: float = 0.15  # of pitch and roll, while the robot moves
    attitude_noise_hz: float = 1.5
    readout_s: float = 0.0  # of a rolling shutter
    exposure_s: float = 0.0  # causes motion blur
    exposure_sample_count: int = 5  # images averaged over `exposure_s`
    flicker: float = 0.0  # probability per frame of an exposure jump
    floor_contrast: float | None = None
    floor_gloss: float | None = None
    body_fraction: float = 0.0  # of the image height, occluded by the robot itself
    obstacle: Obstacle | None = None
    environment: Environment | None = None  # if set, the scene is domain-randomized
    transition_s: float = 1.5  # duration of the change from one segment's velocity to the next

    @property
    def camera(self) -> Camera:
        width, height = self.size
        half_fov = math.radians(self.fov_deg) / 2
        focal_px = width / 2 / (half_fov if self.fisheye else math.tan(half_fov))
        lens = ("equidistant", (0.0,) * 4) if self.fisheye else ("plumb_bob", ())
        return Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, *lens)

    def integrate_trajectory(self) -> tuple[Array, Array]:
        """Return times (n,) and base poses (n, 3) with unwrapped yaw.

        The velocities are smoothed with a Hann window, and integrated with the midpoint rule.
        """
        twists = [(segment.forward, segment.left, math.radians(segment.yaw_rate_deg)) for segment in self.segments]
        commands = np.repeat(twists, [round(segment.seconds / TIME_STEP_S) for segment in self.segments], axis=0)
        window = np.hanning(round(self.transition_s / TIME_STEP_S))
        padded = np.pad(commands, ((len(window) - 1, 0), (0, 0)), "edge")
        forward, left, yaw_rate = (np.convolve(column, window / window.sum(), "valid") for column in padded.T)
        yaw = np.cumsum(yaw_rate) * TIME_STEP_S
        position = np.cumsum((forward + 1j * left) * np.exp(1j * (yaw - yaw_rate * TIME_STEP_S / 2))) * TIME_STEP_S
        poses = np.vstack([np.zeros(3), np.column_stack([position.real, position.imag, yaw])])
        return np.arange(len(poses)) * TIME_STEP_S, poses
