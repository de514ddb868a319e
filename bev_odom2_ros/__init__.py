"""Metric odometry for a ground robot from one camera."""

__version__ = "0.3.0"
