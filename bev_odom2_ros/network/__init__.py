"""BEV-ODOM2 in PyTorch, its checkpoints and its export."""
