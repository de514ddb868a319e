from datetime import datetime, timezone

import numpy as np
import pytest

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.datasets.image_names import read_image_sequence

NS_PER_S = 10**9
START_NS = 1_714_566_658 * NS_PER_S + 703_000_000  # 2024-05-01 12:30:58.703 UTC, so that a minute is crossed
STAMPS_NS = [START_NS + index * 101_000_000 for index in range(30)]


def format_date(stamp_ns, pattern):
    seconds, nanoseconds = divmod(stamp_ns, NS_PER_S)
    return datetime.fromtimestamp(seconds, timezone.utc).replace(microsecond=nanoseconds // 1000).strftime(pattern)


def read_names(directory, stems, rate_hz=None):
    for stem in stems:
        (directory / f"{stem}.png").touch()
    sequence = read_image_sequence(directory, rate_hz)
    return [path.stem for path in sequence.paths], sequence.stamps_ns


def format_names(template, stamps_ns=STAMPS_NS):
    names = []
    for index, stamp_ns in enumerate(stamps_ns):
        seconds, nanoseconds = divmod(stamp_ns, NS_PER_S)
        name = template.format(
            index=index,
            stamp_ns=stamp_ns,
            stamp_ms=stamp_ns // 10**6,
            stamp_s=round(stamp_ns / NS_PER_S, 3),
            s=seconds,
            ms=nanoseconds // 10**6,
            us=nanoseconds // 10**3,
            ns=nanoseconds,
            noise=(index * 37) % 11 / 10,
        )
        names.append(format_date(stamp_ns, name))
    return names


@pytest.mark.parametrize("frame_count", [3, 30])
@pytest.mark.parametrize(
    "template",
    [
        "{stamp_s}",
        "{stamp_ns}",
        "cam0_{stamp_ms}_640x480",
        "image_{s}_{ns}",
        "{s}-{ns:09d}_cam1",
        "{s}_{us}",
        "{s}_{ms:03d}",
        "{s}.{ns}",
        "{s}{ns}",
        "{index:04d}_{stamp_s}",
        "{stamp_ns}_{index}",
        "frame{index}_{s}_{ns}",
        "%Y%m%d%H%M%S{ms:03d}",
        "IMG_%Y%m%d_%H%M%S_{ms}",
        "%Y-%m-%d_%H-%M-%S.%f",
        "%Y-%m-%dT%H.%M.%S.{ms:03d}Z",
        "{index}_%Y_%m_%d %H_%M_%S_%f",
    ],
)
def test_names_give_exact_stamps(tmp_path, template, frame_count):
    stems = format_names(template)[:frame_count]
    assert read_names(tmp_path, stems) == (stems, STAMPS_NS[:frame_count])


@pytest.mark.parametrize(
    "template", ["%H-%M-%S-{ms:03d}", "%d-%m-%Y_%H%M%S.%f", "{s}_{ns}", "{stamp_ns}", "{index}_{stamp_s}"]
)
def test_names_without_date_give_exact_intervals(tmp_path, template):
    stamps_ns = STAMPS_NS if "%" in template else [stamp_ns - START_NS + NS_PER_S for stamp_ns in STAMPS_NS]
    stems = format_names(template, stamps_ns)
    ordered_stems, parsed_ns = read_names(tmp_path, stems)
    assert ordered_stems == stems
    assert (np.diff(parsed_ns) == 101_000_000).all()


@pytest.mark.parametrize(
    "stems",
    [
        format_names("frame{index}"),
        format_names("frame_{index:04d}_cam0"),
        format_names("cam0.{index:04d}"),
        format_names("20240501_123059_{index:04d}"),
        format_names("%Y%m%d_%H%M%S_{index:03d}"),
        format_names("{index}_steering_{noise}"),
        format_names("{noise}_{index}"),
        [f"{1_700_000_000 + index // 4}_{index % 4}" for index in range(30)],
    ],
    ids=lambda stems: stems[1],
)
def test_numbered_names_require_rate(tmp_path, stems):
    with pytest.raises(RecordingError, match="--rate"):
        read_names(tmp_path, stems)
    assert read_names(tmp_path, stems, 10.0) == (stems, [index * NS_PER_S // 10 for index in range(30)])


def test_missing_frame_numbers_leave_gap(tmp_path):
    assert read_names(tmp_path, ["1", "2", "5"], 1.0)[1] == [NS_PER_S, 2 * NS_PER_S, 5 * NS_PER_S]


def test_stray_image_is_ignored(tmp_path):
    stems = format_names("{stamp_ns}")
    assert read_names(tmp_path, [*stems, "mask", "mask2"])[0] == stems


@pytest.mark.parametrize(
    "stems",
    [
        format_names("left_{stamp_ns}") + format_names("right_{stamp_ns}"),
        format_names("cam0_{stamp_ns}") + format_names("cam1_{stamp_ns}"),
    ],
)
@pytest.mark.parametrize("rate_hz", [None, 10.0])
def test_two_cameras_in_one_directory_are_rejected(tmp_path, stems, rate_hz):
    with pytest.raises(RecordingError, match="name"):
        read_names(tmp_path, stems, rate_hz)


@pytest.mark.parametrize("mean_interval_s", [0.03, 0.4, 1.2, 3.0])
@pytest.mark.parametrize("template", ["{s}.{us:06d}", "{s}.{ns:09d}", "{stamp_s}", "{s}_{ns}", "{s}_{us}"])
def test_irregular_stamps_are_exact(tmp_path, template, mean_interval_s):
    intervals_ms = 1 + np.random.default_rng(0).exponential(1000 * mean_interval_s, 60).astype(int)
    stamps_ns = (START_NS + np.cumsum(intervals_ms) * 10**6).tolist()
    assert read_names(tmp_path, format_names(template, stamps_ns))[1] == stamps_ns
