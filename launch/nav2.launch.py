"""Example: Nav2 on this package's odometry, localised by AMCL on a map or, without a map, by the GNSS bridge."""

from ament_index_python.packages import get_package_share_path
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch_ros.actions import Node


def _include_launch_file(package: str, filename: str, arguments: dict[str, str]) -> Action:
    """The group keeps `arguments` from later includes."""
    path = get_package_share_path(package) / "launch" / filename
    return GroupAction([IncludeLaunchDescription(str(path), launch_arguments=arguments.items())])


def _create_actions(context: LaunchContext) -> list[Action]:
    values = context.launch_configurations
    if bool(values["map"]) == bool(values["gnss"]):
        raise ValueError("give exactly one of map:= and gnss:=, as either provides map -> odom")
    odometry_arguments = {"config": values["config"], "gnss": values["gnss"], "bridge_config": values["bridge_config"]}
    odometry_arguments |= {"odom": "odom", "lifecycle": "true", "respawn": "true"}  # Nav2 reads the topic `odom`
    lifecycle_manager = Node(
        package="nav2_lifecycle_manager",
        executable="lifecycle_manager",
        name="lifecycle_manager_odometry",
        parameters=[
            {"node_names": ["bev_odom2"], "autostart": True, "use_sim_time": values["use_sim_time"].lower() == "true"}
        ],
        output="screen",
    )
    nav2_filename = "bringup_launch.py" if values["map"] else "navigation_launch.py"
    return [
        _include_launch_file("bev_odom2_ros", "odom.launch.py", odometry_arguments),
        lifecycle_manager,
        _include_launch_file(
            "nav2_bringup", nav2_filename, {"map": values["map"], "params_file": values["params_file"]}
        ),
    ]


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("params_file", description="Nav2's parameter file for your robot."),
            DeclareLaunchArgument("map", default_value="", description="A map's YAML file, for AMCL."),
            DeclareLaunchArgument("gnss", default_value="", description="A NavSatFix topic, for the GNSS bridge."),
            DeclareLaunchArgument("config", default_value="", description="Parameter file of the odometry node."),
            DeclareLaunchArgument("bridge_config", default_value="", description="Parameter file of the GNSS bridge."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Take the time from /clock."),
            OpaqueFunction(function=_create_actions),
        ]
    )
