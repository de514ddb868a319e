"""robot_localization's `fromLL` and `toLL` services, which Nav2's GPS waypoint follower calls."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node

from bev_odom2_ros.geometry.geodesy import Datum


class GeodeticServices:
    """The services appear once the datum is known, and only if robot_localization's types are installed."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._datum: Datum | None = None

    def set_datum(self, datum: Datum | None) -> None:
        is_first = self._datum is None and datum is not None
        self._datum = datum
        if is_first and find_spec("robot_localization"):
            service_types = import_module("robot_localization.srv")
            self._node.create_service(service_types.FromLL, "fromLL", self._convert_to_map)
            self._node.create_service(service_types.ToLL, "toLL", self._convert_to_geodetic)

    def _convert_to_map(self, request: Any, response: Any) -> Any:
        """The map is planar, so z is 0 whatever the altitude."""
        assert self._datum is not None
        east, north = self._datum.to_plane(request.ll_point.latitude, request.ll_point.longitude).tolist()
        response.map_point.x = east
        response.map_point.y = north
        return response

    def _convert_to_geodetic(self, request: Any, response: Any) -> Any:
        assert self._datum is not None
        point = response.ll_point
        point.latitude, point.longitude = self._datum.from_plane(request.map_point.x, request.map_point.y)
        point.altitude = self._datum.altitude + request.map_point.z
        return response
