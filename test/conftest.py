import os
from pathlib import Path

import pytest

from bev_odom2_ros.cli.main import main
from bev_odom2_ros.cli.parser import ExitCode
from bev_odom2_ros.datasets import writers

from helpers import ROOT, render_sequence


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings, whose licences do not allow committing them."""
    directory = Path(os.environ.get("BEV_ODOM2_TEST_DATA", ROOT.parent / "shared")) / "data"
    if not directory.is_dir():
        pytest.skip(f"no real recordings in {directory}: set BEV_ODOM2_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def street():
    """A simulated sequence, and its first 21 frames with their true poses."""
    return render_sequence("street", 2)


@pytest.fixture(scope="session")
def street_directory(street, tmp_path_factory):
    sequence, samples = street
    directory = tmp_path_factory.mktemp("datasets") / "une rue pavée"
    writers.write_image_directory(directory, sequence.camera, sequence.mount, samples)
    return directory


@pytest.fixture(scope="session")
def street_bag(street, tmp_path_factory):
    sequence, samples = street
    directory = tmp_path_factory.mktemp("datasets") / "street"
    writers.write_bag(directory, sequence.camera, sequence.mount, samples)
    return directory


@pytest.fixture
def run_cli(capsys):
    """Run a command that must succeed, and return its stdout."""

    def run_command(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_code == ExitCode.SUCCESS, output.err
        return output.out

    return run_command


@pytest.fixture
def run_cli_expecting_error(capsys):
    """Run a command that must fail, and return the single line of its stderr."""

    def run_command(*arguments):
        assert main([str(argument) for argument in arguments]) == ExitCode.FAILURE
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_command
