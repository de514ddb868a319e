"""The estimator: frames in, steps out."""
