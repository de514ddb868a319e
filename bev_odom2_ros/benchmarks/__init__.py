"""Speed, accuracy and soak benchmarks. A speed benchmark yields its results as (label, text), one at a time."""
