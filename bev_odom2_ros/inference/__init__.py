"""Loads a model directory and runs it on a back end."""
