"""Tracks Shi-Tomasi corners with pyramidal Lucas-Kanade over short segments of a video, without a camera model."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from bev_odom2_ros.utils.arrays import Array

MIN_CORNER_COUNT, MAX_CORNER_COUNT = 60, 500
MIN_VIEW_COUNT, MAX_VIEW_COUNT = 4, 10
MIN_TRACKED_FRACTION = 0.3
MIN_VIEW_FLOW = 0.004  # fraction of the image width; a frame with less median flow is skipped
MAX_FORWARD_BACKWARD_ERROR_PX = 0.4
WINDOW_PX = 11  # a small window drifts least under a change of scale
MAX_PYRAMID_LEVEL = 4


def _compute_flow(first: Array, second: Array, pixels: Array) -> tuple[Array, Array]:
    tracked_pixels, status, _ = cv2.calcOpticalFlowPyrLK(
        first, second, pixels, pixels.copy(), winSize=(WINDOW_PX, WINDOW_PX), maxLevel=MAX_PYRAMID_LEVEL
    )
    return tracked_pixels, status.ravel() > 0


def _track_corners(first: Array, second: Array, pixels: Array) -> Array:
    """Track with a forward-backward check. Lost corners are NaN, in `pixels` and in the result."""
    indices = np.flatnonzero(np.isfinite(pixels).all(axis=1))
    forward, is_forward_valid = _compute_flow(first, second, pixels[indices])
    backward, is_backward_valid = _compute_flow(second, first, forward)
    is_inside = ((forward > WINDOW_PX) & (forward < np.array(first.shape[::-1]) - WINDOW_PX)).all(axis=1)
    is_consistent = np.linalg.norm(backward - pixels[indices], axis=1) < MAX_FORWARD_BACKWARD_ERROR_PX
    is_valid = is_forward_valid & is_backward_valid & is_inside & is_consistent
    tracked_pixels = np.full_like(pixels, np.nan)
    tracked_pixels[indices[is_valid]] = forward[is_valid]
    return tracked_pixels


def _detect_corners(image: Array, mask: Array | None) -> Array:
    min_distance_px = math.sqrt(image.size / MAX_CORNER_COUNT) / 2.5
    corners = cv2.goodFeaturesToTrack(
        image, MAX_CORNER_COUNT, 0.005, min_distance_px, mask=None if mask is None else mask.view(np.uint8)
    )
    return np.zeros((0, 2)) if corners is None else corners.reshape(-1, 2)


def track_segments(images: Iterable[Array], mask: Array | None) -> Iterator[Array]:
    """Yield the pixels (views, corners, 2) of consecutive segments. Lost corners are NaN."""
    views: list[Array] = []
    previous_image = np.zeros(0)
    for image in images:
        if views:
            pixels = _track_corners(previous_image, image, views[-1])
            is_tracked = np.isfinite(pixels).all(axis=1)
            if is_tracked.sum() >= max(MIN_CORNER_COUNT, MIN_TRACKED_FRACTION * len(pixels)):
                if np.median(np.linalg.norm(pixels - views[-1], axis=1)[is_tracked]) < MIN_VIEW_FLOW * image.shape[1]:
                    continue
                views.append(pixels)
                previous_image = image
                if len(views) < MAX_VIEW_COUNT:
                    continue
            if len(views) >= MIN_VIEW_COUNT:
                yield np.array(views, float)
        corners = _detect_corners(image, mask)
        views = [corners] if len(corners) >= MIN_CORNER_COUNT else []
        previous_image = image
    if len(views) >= MIN_VIEW_COUNT:
        yield np.array(views, float)
