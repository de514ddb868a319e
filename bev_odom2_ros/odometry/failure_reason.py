"""Why a step is not `tracking`."""

from enum import Enum


class FailureReason(str, Enum):
    """Why a step is `lost` or `degraded`. The value is `Step.reason`."""

    BLANK_IMAGE = "the image is blank: covered lens, darkness or overexposure"
    REPEATED_IMAGE = "the camera repeats one image"
    STALE_KEYFRAME = "the keyframe is too old to match"
    CAMERA_SILENT = "the camera sends no images"
    IMPLAUSIBLE_MOTION = "the measured motion exceeds the physical limits of a ground robot"
    NO_MATCH = "the image does not match the keyframe"
    NETWORK_UNCERTAIN = "the network's prediction has a low overlap or a large sigma"
    REFINEMENT_FAILED = "too little texture for the refinement"
    SCALE_UNOBSERVABLE = "too little ground is in view to measure the scale"
