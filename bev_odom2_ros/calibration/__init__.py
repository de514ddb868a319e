"""Estimation of the intrinsics and the mount from ordinary footage."""
