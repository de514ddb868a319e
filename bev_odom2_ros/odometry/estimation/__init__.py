"""The back end: from patch matches and network predictions to a motion with a covariance."""
