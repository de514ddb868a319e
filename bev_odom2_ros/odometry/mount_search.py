"""Finds the pitch and roll under which the ground is visible, when it is not visible under the stated ones."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.types import Frame
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.odometry.estimation.config import EstimationConfig
from bev_odom2_ros.odometry.estimation.motion_estimator import MotionEstimator
from bev_odom2_ros.odometry.frontend.config import FrontendConfig
from bev_odom2_ros.odometry.frontend.patch_matcher import PatchMatcher
from bev_odom2_ros.odometry.frontend.preprocessor import Preprocessor
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.types import ProcessedFrame


class _Trial(NamedTuple):
    ground_count: int
    pitch: float
    roll: float


class MountSearch:
    """Tracks each keyframe pair under one candidate mount, so that no frame is delayed by more than one trial."""

    def __init__(
        self,
        camera: VirtualCamera,
        mount: Mount,
        model: Model | None,
        frontend: FrontendConfig,
        estimation: EstimationConfig,
    ) -> None:
        self._camera = camera
        self._model = model
        self._frontend = frontend
        self._estimation = estimation
        self._config = estimation.mount_search
        self._candidates = [
            replace(mount, pitch=pitch, roll=math.remainder(mount.roll + roll, math.tau))
            for roll in (0.0, math.pi)
            for pitch in self._config.pitches
        ]
        self._trials: list[list[_Trial]] = [[] for _ in self._candidates]
        self._pair_count = 0

    @property
    def hint(self) -> str:
        """The settings that fit the images, as a clause for `Step.reason`; empty until some do."""
        trials = max(self._trials, key=lambda trials: sum(trial.ground_count for trial in trials))
        if len(trials) < self._config.min_success_count:
            return ""
        _, pitch, roll = np.median(trials, axis=0)
        return f"; the images fit camera_pitch {math.degrees(pitch):.0f} and camera_roll {math.degrees(roll):.0f}"

    def add_pair(self, first: ProcessedFrame, second: ProcessedFrame) -> None:
        """Take two consecutive keyframes, between which the stated mount found no ground."""
        trial_index = self._pair_count - self._config.skipped_pair_count
        self._pair_count += 1
        if 0 <= trial_index < self._config.round_count * len(self._candidates):
            index = trial_index % len(self._candidates)
            if trial := self._run_trial(self._candidates[index], first, second):
                self._trials[index].append(trial)

    def _run_trial(self, mount: Mount, first: ProcessedFrame, second: ProcessedFrame) -> _Trial | None:
        try:
            camera = VirtualCamera(self._camera.pinhole, mount, self._camera.mask)
        except CalibrationError:  # the camera's mask hides the ground under this mount
            return None
        preprocessor = Preprocessor(camera, mount, self._model, self._frontend)
        matcher = PatchMatcher(camera, preprocessor.flat_field, self._frontend)
        estimator = MotionEstimator(camera, mount, matcher, bool(self._model), self._estimation, None)
        first, second = (
            preprocessor.preprocess_frame(Frame(frame.stamp_ns, frame.pyramid[0].clip(0, 255).astype(np.uint8)))
            for frame in (first, second)
        )
        prediction = preprocessor.predict_motion(first, second)
        vague_prior = MotionEstimate(np.zeros(3), np.diag([mount.height_m**2, mount.height_m**2, 1.0]))
        refinement = estimator.estimate_motion(
            estimator.create_keyframe(first), second, prediction, vague_prior
        ).refinement
        if refinement is None or not refinement.has_ground:
            return None
        motion = refinement.solution.motion
        if math.hypot(*motion.translation) < self._config.min_baseline:  # in pure rotation, every mount fits
            return None
        roll, pitch, _ = rotations.to_angles(
            motion.ground_from_level @ rotations.from_angles(mount.roll, mount.pitch, 0.0)
        )
        return _Trial(len(refinement.ground_points), pitch, mount.roll + math.remainder(roll - mount.roll, math.tau))
