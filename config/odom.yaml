# Parameters of the odometry node, at their defaults. Copy this file, and start with config:=FILE.
# `bev-odom2 run --config FILE` reads the same file.
/**/bev_odom2:
  ros__parameters:
    # The mount comes from TF, and each value given here overrides its own part of it.
    # Without TF, camera_height is required and the other values default to 0.
    # camera_height: 0.5  # metres from the ground to the lens; 1 % off makes distances 1 % off
    # camera_pitch: 10.0  # degrees, positive downwards; 3 degrees off is good enough
    # camera_roll: 0.0    # degrees clockwise, seen from behind the camera
    # camera_yaw: 0.0     # degrees to the left; 180 faces backwards
    # camera_x: 0.0       # metres ahead of base_frame
    # camera_y: 0.0       # metres to its left

    # The camera.
    image_topic: ""          # Image or CompressedImage; empty takes the only camera in the node's namespace
    camera_info_topic: ""    # empty takes camera_info in the image topic's namespace
    image_reliability: auto  # auto matches the publisher; or reliable, best_effort
    calibration: ""          # a ROS, Kalibr or OpenCV YAML file, in place of CameraInfo
    lens: auto               # plumb_bob or equidistant, if the calibration names the wrong model
    rectified: auto          # true or false; auto is true only on topics named image_rect*
    mask: ""                 # an image of the camera's size, black where the robot sees itself
    camera_time_offset: 0.0  # seconds added to each image stamp
    # readout_time: 0.0      # seconds from the first to the last image row; estimated online if not given

    # Optional motion sensors. An empty topic is not used.
    wheel_odometry: ""       # Odometry
    imu: ""                  # Imu; only the angular velocity is used
    scale_reference: height  # or wheels: the source of the metric scale

    # The estimator.
    estimator: fused  # or network, geometry
    model: lite       # or the directory of an imported or exported model
    backend: auto     # onnx (CPU), cuda, tensorrt, torch, torch-cuda or split
    precision: auto   # fp16 on TensorRT and fp32 elsewhere; or bf16 with torch
    threads: 1

    # Frames.
    odom_frame: odom
    base_frame: base_link
    ground_frame: base_footprint  # gives the height, if camera_height is not set
    publish_tf: true              # false if an EKF broadcasts it
    invert_tf: false              # base_frame -> odom_frame, if the base has a parent already
    tf_rate: 30.0                 # Hz, predicted to the current time; 0 broadcasts once per image
    coast_time: 1.0               # seconds that TF keeps the last velocity without a measurement

    # The process.
    lifecycle: false  # true waits for a lifecycle manager
    pose_file: ""     # stores the latest pose, from which a restart continues
