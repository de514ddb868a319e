"""Installs the package with pip and with colcon. The rest is in setup.cfg."""

import os
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "bev_odom2_ros"
# `colcon build --symlink-install` runs a link to this file, in a directory without models/.
SOURCE_DIRECTORY = Path(__file__).resolve().parent

setup(
    name=NAME,
    long_description=(SOURCE_DIRECTORY / "README.md").read_text(encoding="utf-8"),
    python_requires=">=3.10",  # colcon cannot read this from setup.cfg
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), f"{NAME}.models", f"{NAME}.models.lite", f"{NAME}.config"],
    package_dir={f"{NAME}.{name}": os.path.relpath(SOURCE_DIRECTORY / name) for name in ("models", "config")},
    package_data={
        f"{NAME}.models": ["*.md"],
        f"{NAME}.models.lite": ["*"],
        f"{NAME}.config": ["*"],
        NAME: ["py.typed", "visualization/templates/*"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
)
