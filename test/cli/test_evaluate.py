import json

import numpy as np
import pytest

from helpers import read_summary


def test_eval_reads_bags(run_cli, run_cli_expecting_error, street_bag, street_directory, tmp_path):
    run_cli("run", street_bag, "--bag", "--out", tmp_path)
    expected_percent = read_summary(tmp_path)["metrics"]["rte_percent"]
    assert json.loads(run_cli("eval", tmp_path, street_bag, "--json"))["rte_percent"] == pytest.approx(
        expected_percent, abs=1e-3
    )

    odometry_bag = tmp_path / "odometry.mcap"
    for source in (odometry_bag, f"{odometry_bag}:/tf"):
        metrics = json.loads(run_cli("eval", source, tmp_path, "--json"))
        assert (metrics["poses"], metrics["ate_m"]) == pytest.approx((20, 0), abs=1e-4)

    assert ":TOPIC" in run_cli_expecting_error("eval", street_bag, street_bag)
    assert "/ground_truth" in run_cli_expecting_error("eval", tmp_path, f"{street_bag}:/missing")
    ground_truth_path = street_directory / "groundtruth.tum"
    assert "is not a bag" in run_cli_expecting_error("eval", tmp_path, f"{ground_truth_path}:/pose")


@pytest.mark.parametrize(("factor", "unit"), [(100, "centimetres"), (1000, "millimetres")])
def test_eval_rejects_other_length_unit(run_cli_expecting_error, tmp_path, factor, unit):
    """At 1 cm/s, the speeds in either file alone are plausible."""
    paths = tmp_path / "metres.tum", tmp_path / "other.tum"
    for path, step_length in zip(paths, (0.01, 0.01 * factor), strict=True):
        np.savetxt(path, [(index, index * step_length, 0, 0, 0, 0, 0, 1) for index in range(50)])
    for name, arguments in (("ground truth", paths), ("estimate", paths[::-1])):
        message = run_cli_expecting_error("eval", *arguments)
        assert f"the {name} is {factor} times as long as the other, so its unit is probably {unit}" in message
