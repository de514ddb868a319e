"""Plumbing that is independent of odometry."""
