"""Optional wheel odometry and gyro: buffering, online calibration, slip detection and the motion model."""
