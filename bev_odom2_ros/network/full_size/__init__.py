"""The full-size presets: `paper`, and the released `nclt` and `oxford`."""
