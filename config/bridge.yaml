# Parameters of the GNSS bridge, at their defaults. Copy this file, and start with bridge_config:=FILE.
/**/gnss_bridge:
  ros__parameters:
    fix_topic: fix                  # gnss:=TOPIC at launch
    odometry_topic: bev_odom2/odom  # of the node that publishes odom -> base_link; ekf:=true sets it

    # The antenna's offset from the base, in metres. Default: from TF, for the fixes' frame_id.
    # antenna_x: 0.0
    # antenna_y: 0.0

    default_sigma: 1.0       # metres per axis, for fixes that report no covariance
    max_sigma: 10.0          # fixes with at least this standard deviation are rejected
    lateral_tolerance: 3.66  # metres; above this 95 % lateral bound the mode is `expired`
    # fix_time_offset: -18.0 # seconds added to the fixes' stamps. Default: estimated, up to 3 s.

    # The heading before the robot has moved. Default: unknown.
    # initial_heading: 90.0      # degrees counter-clockwise from east
    # heading_topic: imu/data    # an Imu with an east-north-up orientation
    initial_heading_sigma: 10.0  # degrees

    # The origin of the map frame. Default: the first valid fix.
    # datum_latitude: 49.0
    # datum_longitude: 8.4

    map_frame: map
    publish_tf: true  # map -> odom; suppressed if another node gives odom a parent
