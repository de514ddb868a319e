"""The fixed suite of test scenarios. Training uses none of their scenes or textures."""

from dataclasses import replace
from math import radians

from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.simulation.obstacles import Obstacle
from bev_odom2_ros.simulation.randomized_worlds import Environment
from bev_odom2_ros.simulation.scenario import MotionSegment, Scenario
from bev_odom2_ros.simulation.sensor import Sensor

_CAR = Mount(1.5, radians(5), x_m=1.0)
_ROVER = Mount(0.4, radians(15), x_m=0.15)
_STREET = (
    MotionSegment(5, 8),
    MotionSegment(5, 6, 14),
    MotionSegment(5, 9),
    MotionSegment(4, 7, -18),
    MotionSegment(6, 10, 2),
)
_ROOMS = (
    MotionSegment(5, 0.9),
    MotionSegment(3, 0.6, 30),
    MotionSegment(6, 1.0),
    MotionSegment(3, 0.5, -35),
    MotionSegment(6, 1.0, 4),
    MotionSegment(4, 0.8, -10),
)


def _scale_speed(segments: tuple[MotionSegment, ...], factor: float) -> tuple[MotionSegment, ...]:
    return tuple(replace(segment, forward=segment.forward * factor) for segment in segments)


def _create_outdoor_scenario(
    description: str, seed: int, mount: Mount = _CAR, segments: tuple[MotionSegment, ...] = _STREET
) -> Scenario:
    return Scenario(description, mount, segments, seed=seed)


def _create_indoor_scenario(
    description: str, seed: int, mount: Mount = _ROVER, segments: tuple[MotionSegment, ...] = _ROOMS
) -> Scenario:
    return Scenario(description, mount, segments, indoors=True, seed=seed, attitude_noise_deg=0.08)


OUTDOORS = {
    "street": _create_outdoor_scenario("a car in town", 1),
    "highway": replace(
        _create_outdoor_scenario(
            "a lorry at 30 m/s, 50 degree lens",
            2,
            Mount(2.5, radians(5), x_m=3.0),
            (MotionSegment(5, 30), MotionSegment(7, 30, 2)),
        ),
        rate_hz=20,
        fov_deg=50,
    ),
    "looking-up": _create_outdoor_scenario("the camera 5 degrees above level", 3, replace(_CAR, pitch=radians(-5))),
    "rear": _create_outdoor_scenario("a rear camera", 4, Mount(1.1, radians(12), yaw=radians(180), x_m=-0.9)),
    "bonnet": replace(
        _create_outdoor_scenario("the car's own body fills a quarter of the view, with no mask", 5), body_fraction=0.25
    ),
    "traffic": replace(
        _create_outdoor_scenario("close behind a lorry", 6, segments=(MotionSegment(16, 8),)),
        obstacle=Obstacle.TRUCK,
        fov_deg=60,
    ),
    "vibration": replace(
        _create_outdoor_scenario(
            "a shaking rover with a rolling shutter", 7, Mount(0.7, radians(12)), _scale_speed(_STREET, 0.35)
        ),
        attitude_noise_deg=0.2,
        attitude_noise_hz=9,
        readout_s=0.025,
    ),
    "flicker": replace(_create_outdoor_scenario("the exposure jumps", 8), flicker=0.15),
}
INDOORS = {
    "rooms": _create_indoor_scenario("a rover in rooms and corridors", 11),
    "toy": replace(
        _create_indoor_scenario(
            "a camera 8 cm high", 12, Mount(0.08, radians(20), x_m=0.04), _scale_speed(_ROOMS, 0.3)
        ),
        rate_hz=15,
    ),
    "tall": _create_indoor_scenario("a camera 1.3 m high, 45 degrees down", 13, Mount(1.3, radians(45), x_m=0.2)),
    "fisheye": replace(_create_indoor_scenario("a 170 degree lens", 14), fisheye=True, fov_deg=170, size=(480, 400)),
    "side": _create_indoor_scenario("a camera that faces left", 15, replace(_ROVER, yaw=radians(90), y_m=0.15)),
    "manoeuvres": _create_indoor_scenario(
        "stopping, reversing and driving sideways",
        16,
        segments=(
            MotionSegment(5, 0.8),
            MotionSegment(4),
            MotionSegment(5, -0.6, 8),
            MotionSegment(5, left=0.6),
            MotionSegment(3, yaw_rate_deg=-40),
            MotionSegment(6, 0.9),
        ),
    ),
    "glossy": replace(_create_indoor_scenario("a floor that mirrors the room", 17), floor_gloss=0.3),
    "ramp": replace(
        _create_indoor_scenario("up and down a 10 % ramp", 18, segments=(MotionSegment(18, 0.8),)),
        obstacle=Obstacle.RAMP,
    ),
    "wall": replace(
        _create_indoor_scenario(
            "a wall hides the ground for 3 s", 19, Mount(0.8, radians(10), yaw=radians(90)), (MotionSegment(16, 0.8),)
        ),
        obstacle=Obstacle.WALL,
    ),
}
HARD = {
    "sparse": replace(_create_outdoor_scenario("a car at 2.5 Hz", 21, segments=_STREET * 2), rate_hz=2.5),
    "blur": replace(
        _create_indoor_scenario("a long exposure, out of focus", 22, segments=_ROOMS[:4]),
        exposure_s=0.05,
        sensor=Sensor(blur_px=(2.5, 2.5)),
    ),
    "dark": replace(_create_outdoor_scenario("an underexposed, noisy image", 23), sensor=Sensor(gain=0.03, noise=3.5)),
    "bare": replace(_create_indoor_scenario("a floor with almost no texture", 24), floor_contrast=0.01),
}
SPECIAL = {
    "spin": _create_indoor_scenario(
        "a full turn on the spot", 31, segments=(MotionSegment(1), MotionSegment(10, yaw_rate_deg=36), MotionSegment(2))
    ),
    "standing": replace(
        _create_indoor_scenario("60 s of standing while people pass", 32, segments=(MotionSegment(60),)),
        obstacle=Obstacle.PEOPLE,
        sensor=Sensor(noise=3),
        rate_hz=5,
    ),
    "crawl": replace(
        _create_indoor_scenario("1 cm/s at 60 Hz", 33, Mount(0.15, radians(25)), (MotionSegment(10, 0.01),)),
        rate_hz=60,
        size=(320, 240),
    ),
}
_ARENA = (
    MotionSegment(1.5, 1.5),
    MotionSegment(0.7, 0.5, 180),
    MotionSegment(2, 1.8),
    MotionSegment(0.8, 0.3, -180),
    MotionSegment(1.5, left=1.0),
    MotionSegment(2, 1.5, -25),
)
RANDOMIZED = {
    "furnished": replace(_create_indoor_scenario("tables, chairs and plain walls", 41), environment=Environment.ROOM),
    "tiles": replace(_create_indoor_scenario("identical glossy floor tiles", 51), environment=Environment.ROOM),
    "arena": replace(
        _create_indoor_scenario(
            "turns of 180 degrees a second, with blur and a rolling shutter",
            62,
            Mount(0.18, radians(15), x_m=0.08),
            _ARENA,
        ),
        environment=Environment.ARENA,
        rate_hz=25,
        size=(320, 240),
        fov_deg=60,
        readout_s=0.025,
        exposure_s=0.02,
        exposure_sample_count=8,
        transition_s=0.4,
    ),
    "trail": replace(
        _create_outdoor_scenario("a rover among stones and plants", 43, _ROVER, _scale_speed(_STREET, 0.2)),
        environment=Environment.TRAIL,
        attitude_noise_deg=0.6,
    ),
}
SCENARIOS = OUTDOORS | INDOORS | HARD | RANDOMIZED | SPECIAL
