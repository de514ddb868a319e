# robot_localization's EKF on wheels, a gyro and one or two cameras. Copy this file, set the topics, and start with
# ekf:=true ekf_config:=FILE. An input that nothing publishes does no harm.
#
# Do not also give the odometry node wheel_odometry or imu: the EKF would count those sensors twice.
# Disable the wheel driver's own odom -> base_link broadcast.
/**/ekf_filter_node:
  ros__parameters:
    frequency: 30.0
    two_d_mode: true
    publish_tf: true
    odom_frame: odom
    world_frame: odom
    base_link_frame: base_link

    # Each _config lists x, y, z, roll, pitch, yaw; then their rates; then the accelerations.
    odom0: bev_odom2/odom
    odom0_config: [false, false, false, false, false, false,
                   true,  true,  false, false, false, true,  # vx, vy, yaw rate
                   false, false, false]
    odom0_queue_size: 20

    # A second camera, started with name:=rear publish_tf:=false.
    odom1: rear/odom
    odom1_config: [false, false, false, false, false, false,
                   true,  true,  false, false, false, true,  # vx, vy, yaw rate
                   false, false, false]
    odom1_queue_size: 20

    # The wheels' yaw rate suffers most from slip, so it is left out. The driver must state a twist covariance.
    odom2: wheel/odom
    odom2_config: [false, false, false, false, false, false,
                   true,  true,  false, false, false, false,  # vx, vy
                   false, false, false]
    odom2_queue_size: 20

    imu0: imu/data
    imu0_config: [false, false, false, false, false, false,
                  false, false, false, false, false, true,  # yaw rate
                  false, false, false]
    imu0_queue_size: 50

    # Images take a moment to process: apply each step at its stamp, not at its arrival.
    smooth_lagged_data: true
    history_length: 1.0

    # The EKF's defaults, but for vx, vy and the yaw rate: with those it would trail every change of speed.
    process_noise_covariance: [
      0.05, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.05, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.06, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.03, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.03, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.06, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.04, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.01, 0.0, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.01, 0.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.01, 0.0, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.01, 0.0,
      0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.015]
