"""Public types, settings, errors and stored formats that every other package uses."""
