"""SE(2), SO(3), trajectories, camera models, the mount and geodesy."""
