"""The `simulate` command."""

from argparse import Namespace
from dataclasses import replace

from bev_odom2_ros.cli.console import print_table
from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.pipeline.simulated_dataset import write_simulated_sequence
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.sequence import SimulatedSequence


def execute_simulate(options: Namespace) -> None:
    scenario_name = options.drive
    output_path = options.output_path
    if scenario_name not in SCENARIOS:
        raise SettingsError(f"unknown scenario {scenario_name!r}: choose from {', '.join(SCENARIOS)}")
    if output_path is None:
        print_table({name: scenario.description for name, scenario in SCENARIOS.items()})
        print("Write one with: bev-odom2 simulate SCENARIO --out DIR [--bag]")
        return
    scenario = SCENARIOS[scenario_name]
    if options.seed is not None:
        scenario = replace(scenario, seed=options.seed)
    sequence = SimulatedSequence(scenario, options.seconds)
    write_simulated_sequence(sequence, output_path, options.bag)
    config_argument = "" if options.bag else f" --config {output_path / 'settings.yaml'}"
    print(f"Wrote {len(sequence)} frames. Next: bev-odom2 run {output_path}{config_argument} --out DIR")
