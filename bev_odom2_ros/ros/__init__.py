"""The ROS 2 nodes: thin shells, and the only code that imports rclpy."""
