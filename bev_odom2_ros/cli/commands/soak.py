"""`bev-odom2 soak`: runs both nodes for a long time, with injected faults."""

from argparse import Namespace

from bev_odom2_ros.benchmarks.soak import run_soak


def execute_soak(options: Namespace) -> None:
    for line in run_soak(options.frames):
        print(line, flush=True)
