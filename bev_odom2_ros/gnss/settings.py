"""The settings of the GNSS fusion. The field names are the parameters of the node `gnss_bridge`."""

from dataclasses import dataclass

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import ValidatedSettings, define_setting


@dataclass(frozen=True)
class GnssSettings(ValidatedSettings):
    antenna_x: float | None = define_setting(
        None, "Forward offset of the antenna from the base, in metres. Default: from TF, or 0.", value_range=(-30, 30)
    )
    antenna_y: float | None = define_setting(
        None, "Leftward offset of the antenna from the base, in metres.", value_range=(-30, 30)
    )
    default_sigma: float = define_setting(
        1.0, "Standard deviation per axis, in metres, of fixes that report none.", value_range=(0.005, 100)
    )
    max_sigma: float = define_setting(
        10.0, "Fixes with at least this standard deviation, in metres, are rejected.", value_range=(0.01, 1000)
    )
    lateral_tolerance: float = define_setting(
        3.66, "Limit of the 95 % lateral bound, in metres, above which the mode is `expired`.", value_range=(0.01, 1e4)
    )
    fix_time_offset: float | None = define_setting(
        None, "Seconds added to the fixes' stamps; -18 for GPS time. Default: estimated.", value_range=(-1e10, 1e10)
    )
    initial_heading: float | None = define_setting(
        None, "Yaw of the base at start-up, in degrees counter-clockwise from east.", value_range=(-360, 360)
    )
    initial_heading_sigma: float = define_setting(
        10.0,
        "Standard deviation of initial_heading, and the minimum for an Imu's yaw, in degrees.",
        value_range=(0.1, 90),
    )
    datum_latitude: float | None = define_setting(
        None, "Origin of the map frame, in degrees. Default: the first valid fix.", value_range=(-90, 90)
    )
    datum_longitude: float | None = define_setting(
        None, "Origin of the map frame, in degrees.", value_range=(-180, 180)
    )
    fix_topic: str = define_setting("fix", "NavSatFix from the receiver (node only).")
    odometry_topic: str = define_setting(
        "bev_odom2/odom", "Odometry of the node that publishes odom -> base_link (node only)."
    )
    heading_topic: str = define_setting(
        "", "Imu whose east-north-up orientation gives the initial heading (node only)."
    )
    map_frame: str = define_setting("map", "The east-north-up frame (node only).")
    publish_tf: bool = define_setting(True, "Broadcast map_frame -> the odometry's frame (node only).")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.datum_latitude is None) != (self.datum_longitude is None):
            raise SettingsError("give both datum_latitude and datum_longitude, or neither")
        if self.default_sigma >= self.max_sigma:
            raise SettingsError(f"default_sigma ({self.default_sigma} m) must be below max_sigma ({self.max_sigma} m)")

    @property
    def lever_arm(self) -> complex:
        """The antenna's offset from the base, as forward + i left."""
        return complex(self.antenna_x or 0.0, self.antenna_y or 0.0)

    @property
    def has_antenna_offset(self) -> bool:
        return self.antenna_x is not None or self.antenna_y is not None
