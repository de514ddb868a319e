"""The `lite` preset: BEV-ODOM2 at a size that runs on one CPU core."""
