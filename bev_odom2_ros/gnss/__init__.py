"""Fuses odometry with GNSS fixes, and carries the position through outages."""
