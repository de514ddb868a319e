"""The `bev-odom2` command."""
