"""Turns the launch arguments into the nodes to start. No ROS imports: the launch file only executes the plan."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.parameter_files import read_parameter_sections
from bev_odom2_ros.core.resources import CONFIG_DIRECTORY
from bev_odom2_ros.core.settings import (
    ODOMETRY_NODE_NAME,
    TYPE_DESCRIPTIONS,
    UNSET_VALUE,
    Settings,
    ValidatedSettings,
    get_value_type,
    read_setting_values,
    suggest_name,
)
from bev_odom2_ros.gnss.settings import GnssSettings

PACKAGE_NAME = "bev_odom2_ros"
BRIDGE_NODE_NAME = "gnss_bridge"
DEFAULT_ODOMETRY_TOPIC = f"{ODOMETRY_NODE_NAME}/odom"
LOG_LEVELS = ("debug", "info", "warn", "error", "fatal")
_RVIZ_TOPICS = ("path", "flow", "ground_points", "set_pose")


def _index_by_argument(settings_type: type, argument_names: Mapping[str, str]) -> dict[str, Field[Any]]:
    return {argument_names.get(setting.name, setting.name): setting for setting in fields(settings_type)}


_ODOMETRY_SETTINGS = _index_by_argument(Settings, {"image_topic": "image", "camera_info_topic": "camera_info"})
_BRIDGE_SETTINGS = _index_by_argument(GnssSettings, {"fix_topic": "gnss", "publish_tf": "publish_map_tf"})

# Name: (default, description). An empty value means that the argument is not given.
LAUNCH_ARGUMENTS: dict[str, tuple[str, str]] = {
    **{name: ("", setting.metadata["description"]) for name, setting in _BRIDGE_SETTINGS.items()},
    **{name: ("", setting.metadata["description"]) for name, setting in _ODOMETRY_SETTINGS.items()},
    "gnss": ("", "A NavSatFix topic. Giving it starts the GNSS bridge."),
    "config": ("", "Parameter file of the odometry node. Other arguments override it."),
    "bridge_config": ("", "Parameter file of the GNSS bridge."),
    "odom": ("", "Topic of the odometry output. Default: NAME/odom."),
    "namespace": ("", "Namespace of all nodes."),
    "name": (ODOMETRY_NODE_NAME, "Name of the odometry node."),
    "respawn": ("false", "Restart a node that exits. The odometry continues from its last pose."),
    "log_level": ("info", f"One of {', '.join(LOG_LEVELS)}."),
    "ekf": ("false", "Start robot_localization's EKF, which then broadcasts odom_frame -> base_frame."),
    "ekf_config": ("", "Parameter file of the EKF. Default: the bundled ekf.yaml."),
    "bag": ("", "A ROS 1 or ROS 2 bag to play through the nodes, on simulated time."),
    "bag_rate": ("1.0", "Playback speed of the bag, relative to real time."),
    "rviz": ("false", "Start RViz with the outputs."),
    "use_sim_time": ("", "Take the time from /clock."),
}


@dataclass(frozen=True)
class NodePlan:
    package: str
    executable: str
    name: str
    parameters: dict[str, Any]
    parameter_file: Path | None = None  # `parameters` override it
    remappings: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    respawn: bool = False
    stops_other_nodes: bool = False  # its exit stops the other nodes of this plan, never a parent launch file's


@dataclass(frozen=True)
class LaunchPlan:
    namespace: str
    log_level: str
    nodes: list[NodePlan]


class _LaunchArguments:
    def __init__(self, arguments: Mapping[str, str], parent_namespace: str) -> None:
        for name in arguments:
            if name not in LAUNCH_ARGUMENTS:
                raise SettingsError(f"unknown launch argument {name!r}: {suggest_name(name, list(LAUNCH_ARGUMENTS))}")
        self.values = {name: arguments.get(name) or default for name, (default, _) in LAUNCH_ARGUMENTS.items()}
        namespace = self.values["namespace"]
        if not namespace.startswith("/"):
            namespace = f"{parent_namespace}/{namespace}"
        self.full_namespace = "/" + "/".join(filter(None, namespace.split("/")))

    def parse_value(self, name: str, value_type: type) -> Any:
        text = self.values[name]
        try:
            return {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        except (KeyError, ValueError) as error:
            raise SettingsError(f"{name}:={text} is not {TYPE_DESCRIPTIONS[value_type]}") from error

    def get_file(self, name: str) -> Path | None:
        if not self.values[name]:
            return None
        path = Path(self.values[name]).expanduser()
        if not path.is_file():  # launch_ros would only warn, and start the node with its defaults
            raise SettingsError(f"{name}:={path} does not exist")
        return path

    def get_clock_parameters(self, node_names: tuple[str, ...]) -> dict[str, Any]:
        """Return `use_sim_time` for all nodes, or nothing, which leaves it to a parent's global parameters."""
        if self.values["bag"]:
            return {"use_sim_time": True}
        if self.values["use_sim_time"]:
            return {"use_sim_time": self.parse_value("use_sim_time", bool)}
        path = self.get_file("config")
        sections = read_parameter_sections(path, node_names, self.full_namespace) if path else []
        return {name: value for section in sections for name, value in section.values.items() if name == "use_sim_time"}

    def merge_parameters(
        self,
        file_argument: str,
        defaults: ValidatedSettings,
        node_names: tuple[str, ...],
        settings_by_argument: Mapping[str, Field[Any]],
    ) -> dict[str, Any]:
        """Return the file's values overridden by the arguments.

        They go to the node as one dictionary: beside a parent's global parameters, rcl would let the file win.
        """
        path = self.get_file(file_argument)
        parameters = read_setting_values(path, defaults, node_names, self.full_namespace) if path else {}
        for name, setting in settings_by_argument.items():
            if self.values[name] == UNSET_VALUE:
                parameters[setting.name] = UNSET_VALUE
            elif self.values[name]:
                parameters[setting.name] = self.parse_value(name, get_value_type(setting))
        defaults.with_overrides(parameters)
        return {name: UNSET_VALUE if value is None else value for name, value in parameters.items()}


def create_launch_plan(arguments: Mapping[str, str], parent_namespace: str, state_directory: Path) -> LaunchPlan:
    """Raise `SettingsError` for an invalid argument. A respawned node finds its last pose in `state_directory`."""
    launch = _LaunchArguments(arguments, parent_namespace)
    values = launch.values
    log_level = values["log_level"].lower()
    if log_level not in LOG_LEVELS:
        raise SettingsError(f"log_level must be one of {', '.join(LOG_LEVELS)}, not {values['log_level']!r}")
    has_bag = bool(values["bag"])
    has_ekf = launch.parse_value("ekf", bool)
    has_rviz = launch.parse_value("rviz", bool)
    respawn = launch.parse_value("respawn", bool) and not has_bag
    node_names = (ODOMETRY_NODE_NAME, values["name"])
    clock = launch.get_clock_parameters(node_names)
    odometry_topic = values["odom"] or f"{values['name']}/odom"

    parameters = launch.merge_parameters("config", Settings(), node_names, _ODOMETRY_SETTINGS)
    if has_ekf:
        parameters["publish_tf"] = False
    if respawn and not parameters.get("pose_file"):
        parameters["pose_file"] = str(state_directory / "pose.json")
    nodes = [
        NodePlan(
            PACKAGE_NAME,
            "odometry_node",
            values["name"],
            parameters | clock,
            remappings={"odom": values["odom"]} if values["odom"] else {},
            respawn=respawn,
            stops_other_nodes=has_bag,
        )
    ]
    if has_ekf:
        settings = Settings(**parameters)
        frames = {"odom_frame": settings.odom_frame, "world_frame": settings.odom_frame}
        nodes.append(
            NodePlan(
                "robot_localization",
                "ekf_node",
                "ekf_filter_node",
                frames | {"base_link_frame": settings.base_frame} | clock,
                parameter_file=launch.get_file("ekf_config") or CONFIG_DIRECTORY / "ekf.yaml",
                remappings={DEFAULT_ODOMETRY_TOPIC: odometry_topic},
            )
        )
    if values["gnss"]:
        bridge = launch.merge_parameters("bridge_config", GnssSettings(), (BRIDGE_NODE_NAME,), _BRIDGE_SETTINGS)
        if not values["odometry_topic"] and bridge.get("odometry_topic") in (None, DEFAULT_ODOMETRY_TOPIC):
            bridge["odometry_topic"] = "odometry/filtered" if has_ekf else odometry_topic
        nodes.append(NodePlan(PACKAGE_NAME, BRIDGE_NODE_NAME, BRIDGE_NODE_NAME, bridge | clock, respawn=respawn))
    if has_bag:
        player = {"bag": values["bag"], "rate": launch.parse_value("bag_rate", float), "use_sim_time": False}
        nodes.append(NodePlan(PACKAGE_NAME, "bag_player", "bag_player", player, stops_other_nodes=not has_rviz))
    if has_rviz:
        output_topics = {f"/{ODOMETRY_NODE_NAME}/{name}": f"{values['name']}/{name}" for name in _RVIZ_TOPICS}
        nodes.append(
            NodePlan(
                "rviz2",
                "rviz2",
                "rviz2",
                dict(clock),
                remappings=output_topics | {f"/{DEFAULT_ODOMETRY_TOPIC}": odometry_topic},
                arguments=("-d", str(CONFIG_DIRECTORY / "odom.rviz")),
            )
        )
    return LaunchPlan(values["namespace"], log_level, nodes)
