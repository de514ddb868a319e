"""Terminal output that several commands share."""

from collections.abc import Mapping


def print_table(rows: Mapping[str, str]) -> None:
    """Print each label and its value in two aligned columns."""
    width = max(map(len, rows))
    for label, value in rows.items():
        print(f"{label:<{width}}  {value}")
