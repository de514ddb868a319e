"""The TF links that other nodes publish, and the link that this node can add without a conflict. No ROS imports."""

from typing import NamedTuple

WORLD_FRAMES = ("map", "world", "earth")  # never part of a robot


class _Link(NamedTuple):
    parent_frame: str
    is_static: bool


class FrameTree:
    """A link never expires: a publisher that pauses still owns its frame, and taking it over would be a pose jump."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    def add_link(self, parent_frame: str, child_frame: str, is_static: bool) -> None:
        self._links[child_frame] = _Link(parent_frame, is_static)

    def get_parent_frame(self, frame: str) -> str:
        """Return "" for a frame without a parent."""
        link = self._links.get(frame)
        return link.parent_frame if link else ""

    def find_robot_root(self, base_frame: str, odom_frame: str) -> str:
        """Return the topmost frame that is rigidly attached to `base_frame`, such as a URDF's `base_footprint`."""
        frame = base_frame
        excluded_frames = {base_frame, odom_frame, *WORLD_FRAMES}
        while (link := self._links.get(frame)) and link.is_static and link.parent_frame not in excluded_frames:
            frame = link.parent_frame
            excluded_frames.add(frame)
        return frame
