"""The `calibrate` command."""

from argparse import Namespace

from bev_odom2_ros.calibration.extrinsics import calibrate_mount, format_mount_yaml
from bev_odom2_ros.cli.arguments import build_settings
from bev_odom2_ros.datasets.dataset import DatasetOptions


def execute_calibrate(options: Namespace) -> None:
    settings = build_settings(options, options.config)
    dataset_options = DatasetOptions(options.input, settings, options.rate, options.reference)
    print(format_mount_yaml(calibrate_mount(dataset_options, options.stride, options.distance)))
