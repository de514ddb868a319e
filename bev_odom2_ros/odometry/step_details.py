"""Converts the estimator's intermediate results into the public `StepDetails`."""

import numpy as np

from bev_odom2_ros.core.types import CameraCalibration, RefinementDetails, StepDetails
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.types import ProcessedFrame, RefinementResult, TrackingResult


def build_step_details(
    camera: VirtualCamera,
    mount: Mount,
    frame: ProcessedFrame,
    result: TrackingResult,
    is_keyframe: bool,
    calibration: CameraCalibration,
) -> StepDetails:
    prediction, refinement = result.prediction, result.refinement
    source = refinement.solution.motion if refinement else prediction
    is_measured = source is not None and result.estimate is not None
    return StepDetails(
        is_keyframe=is_keyframe,
        tilt_correction=(calibration.pitch_correction, calibration.roll_correction),
        calibration=calibration,
        stage_seconds=frame.stage_seconds,
        camera_rotation=source.rotation if source and is_measured else None,
        camera_translation=source.translation if source and is_measured else None,
        bev_flow=prediction.bev_flow if prediction else None,
        bev_weights=prediction.bev_weights if prediction else None,
        refinement=_build_refinement_details(camera, mount, refinement) if refinement else None,
    )


def _build_refinement_details(camera: VirtualCamera, mount: Mount, refinement: RefinementResult) -> RefinementDetails:
    keyframe_points = np.zeros((len(refinement.ground_points), 3))
    keyframe_points[:, :2] = refinement.ground_points
    current_points = se2.compute_relative_pose(refinement.estimate.motion, keyframe_points) * mount.height_m
    return RefinementDetails(
        camera_motion=refinement.estimate.motion,
        ground_normal_xy=refinement.solution.motion.ground_normal_xy,
        ground_points_m=se2.compose_poses(mount.base_from_level, current_points)[:, :2],
        landmark_rays=camera.compute_rays(refinement.landmarks.pixels),
        landmark_inverse_ranges=refinement.landmarks.inverse_ranges,
    )
