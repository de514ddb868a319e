"""Accuracy and consistency metrics. Nothing here reads or writes a file."""
