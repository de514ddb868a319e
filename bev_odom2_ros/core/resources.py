"""The locations of the bundled models and configuration files."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def _find_resource_directory(name: str) -> Path:
    """setup.py installs the directory into the package; in a checkout it is in the repository root."""
    installed_directory = _PACKAGE_DIRECTORY / name
    return installed_directory if installed_directory.is_dir() else _PACKAGE_DIRECTORY.parent / name


MODELS_DIRECTORY = _find_resource_directory("models")
CONFIG_DIRECTORY = _find_resource_directory("config")
