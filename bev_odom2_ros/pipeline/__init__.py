"""Feeds datasets to the odometer and the GNSS fusion, and writes their results."""
