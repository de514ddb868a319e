"""Procedural scenes and image sequences with exact ground truth."""
