"""A ROS-free TF tree for the rigid parts of a robot, which finds the camera's mount and detects that it moves."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.messages import get_pose_values, normalize_frame_id
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.utils.arrays import Array

# A link that stays within these limits is rigid; joint encoders have some noise.
MAX_LINK_ROTATION_DEG = 1.0
MAX_LINK_TRANSLATION_M = 0.02
# Optical frames within these limits are equivalent, as are those of one stereo or depth camera.
_MAX_OPTICAL_ROTATION_DEG = 3.0
_MAX_OPTICAL_SEPARATION_M = 0.15

_PoseValues = tuple[float, ...]  # x, y, z and a unit quaternion


@dataclass
class _Link:
    parent: str
    child: str
    is_static: bool
    reference: _PoseValues
    latest: _PoseValues
    max_rotation_deg: float = 0.0  # relative to `reference`
    max_translation_m: float = 0.0

    @property
    def is_rigid(self) -> bool:
        return self.max_rotation_deg <= MAX_LINK_ROTATION_DEG and self.max_translation_m <= MAX_LINK_TRANSLATION_M

    def update_pose(self, values: _PoseValues) -> None:
        self.latest = values
        cosine = abs(sum(first * second for first, second in zip(values[3:], self.reference[3:], strict=True)))
        self.max_rotation_deg = max(self.max_rotation_deg, math.degrees(2 * math.acos(min(cosine, 1.0))))
        self.max_translation_m = max(self.max_translation_m, math.dist(values[:3], self.reference[:3]))

    def get_transform_into(self, frame: str) -> Array:
        """Return the (4, 4) pose of the link's other frame in `frame`."""
        values = np.array(self.reference)
        parent_from_child = rotations.build_transform(rotations.from_quaternion(values[3:]), values[:3])
        return parent_from_child if frame == self.parent else np.linalg.inv(parent_from_child)


def _compute_angle_deg(first: Array, second: Array) -> float:
    """Return the angle between the rotations of two transforms."""
    cosine = (np.trace(first[:3, :3].T @ second[:3, :3]) - 1) / 2
    return math.degrees(math.acos(np.clip(cosine, -1, 1)))


class TransformTree:
    """Holds each link's first pose. A frame may have several parents; a lookup takes the shortest path.

    A target such as `base_link` also matches `robot1/base_link`, if no frame has exactly that name.
    """

    def __init__(self) -> None:
        self._links: dict[str, dict[str, _Link]] = defaultdict(dict)  # by the names of both frames, in both orders

    def has_frame(self, frame: str) -> bool:
        return frame in self._links

    def add_transform(self, message: Any, is_static: bool = False) -> None:
        """Add a TransformStamped; an invalid one is ignored, as tf2 does."""
        parent = normalize_frame_id(message.header.frame_id)
        child = normalize_frame_id(message.child_frame_id)
        raw_values = get_pose_values(message.transform)
        norm = math.hypot(*raw_values[3:])
        if parent == child or not norm or not all(map(math.isfinite, raw_values)):
            return
        values = (*raw_values[:3], *(component / norm for component in raw_values[3:]))
        link = self._links[parent].get(child)
        if link is None:
            self._links[parent][child] = self._links[child][parent] = _Link(parent, child, is_static, values, values)
        elif link.parent == parent:
            link.update_pose(values)

    def add_missing_links(self, other: "TransformTree") -> None:
        """Add the links of `other` whose child has no parent in this tree."""
        children = {link.child for link in self._iterate_links()}
        for link in other._iterate_links():
            if link.child not in children:
                self._links[link.parent].setdefault(link.child, link)
                self._links[link.child].setdefault(link.parent, link)

    def reset_motion(self) -> None:
        """Make the latest poses of dynamic links the reference, to ignore a joint's motion before the first image."""
        for link in self._iterate_links():
            if not link.is_static:
                link.reference = link.latest
                link.max_rotation_deg = link.max_translation_m = 0.0

    def lookup_transform(self, target: str, source: str) -> Array | None:
        """Return the (4, 4) pose of `source` in `target`, or None if they are not connected."""
        path = self._find_path(target, source)
        if path is None:
            return None
        transform = np.eye(4)
        for frame, link in path:
            transform = link.get_transform_into(frame) @ transform
        return transform

    def resolve_mount(
        self, settings: Settings, frame_id: str, rectified_from_optical: Array | None = None
    ) -> Mount | None:
        """Return the mount of the camera whose images have `frame_id`, or None if the tree lacks that frame.

        `rectified_from_optical` is CameraInfo.r for a rectified topic. Raise CalibrationError if the frame is not
        connected to the base, or moves on it.
        """
        image_frame = normalize_frame_id(frame_id)
        if not self.has_frame(image_frame):
            return None
        optical_frame = self._find_optical_frame(image_frame)
        self._check_rigid_connection(settings.base_frame, optical_frame)
        optical_from_rectified = np.eye(4)
        if rectified_from_optical is not None:
            optical_from_rectified[:3, :3] = rectified_from_optical.T

        def lookup_camera(target: str, source: str) -> Array | None:
            transform = self.lookup_transform(target, source)
            return None if transform is None else transform @ optical_from_rectified

        return Mount.from_tf(settings, optical_frame, lookup_camera)

    def _iterate_links(self) -> Iterator[_Link]:
        return (link for frame, links in self._links.items() for link in links.values() if link.parent == frame)

    def _find_paths(self, source: str) -> dict[str, list[tuple[str, _Link]]]:
        """Breadth-first search: for each connected frame, the frames and links that lead to it from `source`."""
        paths: dict[str, list[tuple[str, _Link]]] = {source: []}
        queue = deque([source])
        while queue:
            frame = queue.popleft()
            for neighbour, link in self._links.get(frame, {}).items():
                if neighbour not in paths:
                    paths[neighbour] = [*paths[frame], (neighbour, link)]
                    queue.append(neighbour)
        return paths

    def _find_path(self, target: str, source: str) -> list[tuple[str, _Link]] | None:
        paths = self._find_paths(source)
        prefixed_paths = (path for frame, path in paths.items() if frame.endswith("/" + target))
        return paths.get(target, next(prefixed_paths, None))

    def _find_optical_frame(self, frame: str) -> str:
        """Simulators often stamp images with the camera's body frame: return its optical descendant, if unique."""
        if "optical" in frame.lower():
            return frame
        body_from_optical = rotations.build_transform(rotations.BODY_FROM_OPTICAL, np.zeros(3))
        candidates = {}
        for descendant, path in self._find_paths(frame).items():
            pose = self.lookup_transform(frame, descendant)
            if pose is None or not path or not all(link.child == child for child, link in path):
                continue
            has_optical_axes = _compute_angle_deg(pose, body_from_optical) < _MAX_OPTICAL_ROTATION_DEG
            if has_optical_axes or ("optical" in descendant.lower() and _compute_angle_deg(pose, np.eye(4)) > 45):
                candidates[descendant] = pose
        if not candidates:
            return frame
        nearest = min(candidates, key=lambda name: float(np.linalg.norm(candidates[name][:3, 3])))
        is_unique = all(
            _compute_angle_deg(pose, candidates[nearest]) < _MAX_OPTICAL_ROTATION_DEG
            and math.dist(pose[:3, 3], candidates[nearest][:3, 3]) < _MAX_OPTICAL_SEPARATION_M
            for pose in candidates.values()
        )
        return nearest if is_unique else frame

    def _check_rigid_connection(self, base_frame: str, camera_frame: str) -> None:
        path = self._find_path(base_frame, camera_frame)
        if path is None:
            connected_frames = list(self._find_paths(camera_frame))[1:9]
            raise CalibrationError(
                f"TF connects {camera_frame!r} to {', '.join(connected_frames)}, but not to {base_frame!r}: "
                "set base_frame (--base-frame)"
            )
        for _, link in path:
            if not link.is_rigid:
                raise CalibrationError(
                    f"the camera moves on {base_frame!r}: TF from {link.parent!r} to {link.child!r} changes by "
                    f"{link.max_rotation_deg:.1f} deg and {link.max_translation_m:.3f} m. Keep the mount fixed, or set "
                    f"base_frame (--base-frame) to {link.child!r} for the motion of that frame"
                )
