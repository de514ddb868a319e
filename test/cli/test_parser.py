import pytest

from bev_odom2_ros.cli.arguments import build_settings
from bev_odom2_ros.cli.parser import ExitCode, build_parser


@pytest.mark.parametrize(
    ("command", "name", "expected"),
    [
        ("simulate --seed 0", "seed", 0),
        ("train --out model --seed 0", "seed", 0),
        ("bridge run --gnss fixes.csv --out output --outage 0:5", "outage", [(0, 5)]),
    ],
)
def test_parser_accepts_zero(command, name, expected):
    assert getattr(build_parser().parse_args(command.split()), name) == expected


def test_zero_valued_flags_override_config(tmp_path):
    (tmp_path / "settings.yaml").write_text("{camera_pitch: 5, camera_x: 1, camera_y: 1, readout_time: 0.03}")
    flags = "--pitch", "0", "--offset", "0", "0", "--readout-time", "0"
    options = build_parser().parse_args(["run", "input", "--out", "output", *flags])
    settings = build_settings(options, tmp_path / "settings.yaml")
    assert (settings.camera_pitch, settings.camera_x, settings.camera_y, settings.readout_time) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("run input --out output --stride 0", "--stride: must be greater than 0, not 0"),
        ("run input --out output --stride 1.5", "must be an integer, not '1.5'"),
        ("run input --out output --rate nan", "must be finite"),
        ("simulate --seed -1", "must be 0 or more"),
        ("bridge run --gnss fixes.csv --out output --outage 5", "must be START:SECONDS"),
        ("bench --sizes 640", "must be WIDTHxHEIGHT"),
    ],
)
def test_parser_names_invalid_value_in_one_line(capsys, command, expected_message):
    with pytest.raises(SystemExit) as exit_info:
        build_parser().parse_args(command.split())
    assert exit_info.value.code == ExitCode.USAGE_ERROR == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
