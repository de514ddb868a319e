"""The sequences, and the variations of them, on which accuracy is measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError, SettingsError
from bev_odom2_ros.core.settings import Settings, read_settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets import image_directory
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats import tables
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.pipeline.simulated_dataset import create_simulated_dataset
from bev_odom2_ros.simulation import scenarios
from bev_odom2_ros.simulation.sequence import SimulatedSequence

SHORT_ROAD_SEGMENTS_M = (25.0, 50.0)
TOWN_SEGMENTS_M = (25.0, 50.0, 100.0)
INDOOR_SEGMENTS_M = (2.0, 5.0, 10.0, 20.0)
DUCKIETOWN_SEGMENTS_M = (1.0, 2.0, 4.0, 8.0)
DUCKIETOWN_RATE_HZ = 30
ROBOT_SEGMENTS_M = {
    "robocup_slow": (2.0, 5.0, 10.0),
    "robocup_fast": (2.0, 5.0, 10.0),
    "corridor": (5.0, 10.0, 20.0),
    "sand": (1.0, 2.0),
    "office": (2.0, 5.0, 10.0),
    "apartment": (2.0, 5.0, 10.0),
    "racetrack": TOWN_SEGMENTS_M,
}
ROBOT_SETTINGS_FILENAME = "mount.yaml"
ROBOT_WHEEL_FILENAME = "wheel_odometry.tum"


class CaseGroup(Enum):
    ROADS = "roads"
    ROAD_VARIATIONS = "variations"
    ROBOTS = "robots"
    WHEELS = "wheels"  # those of ROBOTS that have wheel odometry, with that input
    DUCKIETOWN = "duckietown"
    OUTDOORS = "outdoors"
    INDOORS = "indoors"
    HARD = "hard"
    RANDOMIZED = "randomized"
    SPECIAL = "special"  # too little translation for an RTE


SIMULATED_GROUPS = {
    CaseGroup.OUTDOORS: scenarios.OUTDOORS,
    CaseGroup.INDOORS: scenarios.INDOORS,
    CaseGroup.HARD: scenarios.HARD,
    CaseGroup.RANDOMIZED: scenarios.RANDOMIZED,
    CaseGroup.SPECIAL: scenarios.SPECIAL,
}


@dataclass(frozen=True)
class AccuracyCase:
    group: CaseGroup
    name: str
    load_dataset: Callable[[], Dataset]
    segments_m: tuple[float, ...] | None = None
    first_frame: int = 0
    stride: int = 1
    drop_probability: float = 0.0  # of each frame
    description: str = ""


def list_cases(
    road_directory: Path | None = None, duckietown_directory: Path | None = None, robot_directory: Path | None = None
) -> list[AccuracyCase]:
    """Return the simulated cases, preceded by those whose directory is given."""
    cases = []
    if road_directory:
        cases += list_road_cases(road_directory)
    if robot_directory:
        cases += list_robot_cases(robot_directory)
    if duckietown_directory:
        cases += _list_duckietown_cases(duckietown_directory)
    return cases + _list_simulated_cases()


def select_cases(cases: Sequence[AccuracyCase], patterns: Sequence[str]) -> list[AccuracyCase]:
    """Return the cases whose name or group matches one of the glob `patterns`, in any case; without patterns, all."""

    def matches_pattern(case: AccuracyCase, pattern: str) -> bool:
        return any(fnmatchcase(text.lower(), pattern.lower()) for text in (case.name, case.group.value))

    for pattern in patterns:
        if not any(matches_pattern(case, pattern) for case in cases):
            groups = ", ".join(dict.fromkeys(case.group.value for case in cases))
            names = "; ".join(case.name for case in cases)
            raise SettingsError(f"no case matches {pattern!r}. Groups: {groups}. Cases: {names}")
    return [case for case in cases if not patterns or any(matches_pattern(case, pattern) for pattern in patterns)]


def list_road_cases(directory: Path) -> list[AccuracyCase]:
    def create_kitti_loader(name: str, **overrides: float) -> Callable[[], Dataset]:
        return partial(_load_directory, directory / name, Settings(camera_height=1.65).with_overrides(overrides))

    kitti_00, kitti_03, kitti_07 = (f"kitti/sequences/{number}" for number in ("00", "03", "07"))
    kitti_raw = "kitti-raw/2011_09_26/2011_09_26_drive_0005_sync"
    load_karlsruhe = partial(_load_karlsruhe, directory / "karlsruhe-0019")
    road_case = partial(AccuracyCase, CaseGroup.ROADS)
    variation = partial(AccuracyCase, CaseGroup.ROAD_VARIATIONS)
    return [
        road_case("KITTI 03", create_kitti_loader(kitti_03)),
        road_case("KITTI 00, first 200 frames", create_kitti_loader(kitti_00), SHORT_ROAD_SEGMENTS_M),
        variation(
            "KITTI 00, without its first second", create_kitti_loader(kitti_00), SHORT_ROAD_SEGMENTS_M, first_frame=10
        ),
        road_case("KITTI 07, first 160 frames", create_kitti_loader(kitti_07), SHORT_ROAD_SEGMENTS_M),
        road_case("KITTI raw 0005", create_kitti_loader(kitti_raw), SHORT_ROAD_SEGMENTS_M),
        road_case("Karlsruhe 0019", load_karlsruhe, TOWN_SEGMENTS_M),
        variation("Karlsruhe 0019, yaw 2.1° from `calibrate`", partial(load_karlsruhe, yaw_deg=2.1), TOWN_SEGMENTS_M),
        variation("KITTI 03, yaw -0.3° from `calibrate`", create_kitti_loader(kitti_03, camera_yaw=-0.3)),
        variation("KITTI 03 at 5 Hz", create_kitti_loader(kitti_03), stride=2),
        variation("KITTI 03 at 2.5 Hz", create_kitti_loader(kitti_03), stride=4),
        variation("KITTI 03, 30 % of frames dropped", create_kitti_loader(kitti_03), drop_probability=0.3),
        variation("KITTI 03, pitch given as 3°", create_kitti_loader(kitti_03, camera_pitch=3)),
        variation("KITTI 03, pitch given as -3°", create_kitti_loader(kitti_03, camera_pitch=-3)),
    ]


def list_robot_cases(directory: Path) -> list[AccuracyCase]:
    """Return a case for each subdirectory with a mount.yaml. One with an unknown name gets the default segments."""
    names = sorted(path.parent.name for path in directory.glob(f"*/{ROBOT_SETTINGS_FILENAME}"))
    if not names:
        raise RecordingError(f"{directory} has no subdirectory with a {ROBOT_SETTINGS_FILENAME}")
    known_names = [name for name in ROBOT_SEGMENTS_M if name in names]
    cases = []
    for name in dict.fromkeys([*known_names, *names]):
        path = directory / name
        settings = read_settings(path / ROBOT_SETTINGS_FILENAME)
        segments_m = ROBOT_SEGMENTS_M.get(name)
        cases.append(AccuracyCase(CaseGroup.ROBOTS, name, partial(_load_directory, path, settings), segments_m))
        if (path / ROBOT_WHEEL_FILENAME).is_file():
            load_dataset = partial(
                _load_directory, path, replace(settings, wheel_odometry=str(path / ROBOT_WHEEL_FILENAME))
            )
            cases.append(AccuracyCase(CaseGroup.WHEELS, f"wheels + {name}", load_dataset, segments_m))
    return cases


def _list_duckietown_cases(directory: Path) -> list[AccuracyCase]:
    offsets_m = {"Duckietown": 0.0, "Duckietown, camera given as 0.066 m ahead": 0.066}
    return [
        AccuracyCase(CaseGroup.DUCKIETOWN, name, partial(_load_duckietown, directory, x_m), DUCKIETOWN_SEGMENTS_M)
        for name, x_m in offsets_m.items()
    ]


def _list_simulated_cases() -> list[AccuracyCase]:
    cases = []
    for group, group_scenarios in SIMULATED_GROUPS.items():
        for name, scenario in group_scenarios.items():
            segments_m = INDOOR_SEGMENTS_M if scenario.indoors else TOWN_SEGMENTS_M
            cases.append(
                AccuracyCase(
                    group,
                    name,
                    partial(_load_simulated, name),
                    None if group is CaseGroup.SPECIAL else segments_m,
                    description=scenario.description,
                )
            )
    return cases


def _load_directory(path: Path, settings: Settings) -> Dataset:
    """A directory's dataset holds no open file, so it stays valid after its context."""
    with open_dataset(DatasetOptions(path, settings)) as dataset:
        if dataset.ground_truth is None:
            raise RecordingError(f"{path} has no ground truth")
        return dataset


def _load_karlsruhe(path: Path, yaw_deg: float | None = None) -> Dataset:
    """The ground truth's yaw is corrected by its constant offset from the ground truth's own course."""
    dataset = _load_directory(path, Settings(camera_height=1.6, camera_pitch=5, camera_yaw=yaw_deg))
    assert dataset.ground_truth is not None
    poses = dataset.ground_truth.planar_poses
    dx, dy, dyaw = se2.compute_relative_pose(poses[:-1], poses[1:]).T
    yaw_offset = np.angle(((dx + 1j * dy) * np.exp(-0.5j * dyaw)).sum())
    poses = poses + np.array([0, 0, yaw_offset])
    return replace(dataset, ground_truth=Trajectory.from_planar(poses, dataset.ground_truth.stamps_s))


def _load_duckietown(directory: Path, camera_x_m: float) -> Dataset:
    """The images have only indices, and the y axis of poses.csv points to the right."""
    table = tables.open_table(directory / "poses.csv").read_numbers()
    poses = table * [1, -1, 1]
    candidate_paths = {index: directory / "dt_dataset" / f"{index}.png" for index in range(len(poses))}
    paths = {index: path for index, path in candidate_paths.items() if path.is_file()}
    stamps_ns = [index * NS_PER_S // DUCKIETOWN_RATE_HZ for index in paths]
    return Dataset(
        image_directory.create_lazy_frames(stamps_ns, list(paths.values())),
        len(paths),
        Camera(640, 480, 625.2, 625.2, 319.5, 239.5),
        Mount(0.108, math.radians(15), x_m=camera_x_m),
        Trajectory.from_planar(poses, np.arange(len(poses)) / DUCKIETOWN_RATE_HZ),
    )


def _load_simulated(name: str) -> Dataset:
    return create_simulated_dataset(SimulatedSequence(scenarios.SCENARIOS[name]))
