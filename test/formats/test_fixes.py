import math
from functools import reduce
from operator import xor

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.fixes import is_fix_file, parse_fix_message, read_fixes, read_reference_trajectory
from bev_odom2_ros.formats.message_builder import MessageBuilder
from bev_odom2_ros.gnss.fix_validator import FixValidator
from bev_odom2_ros.gnss.settings import GnssSettings

# 1700000000 is 2023-11-14 22:13:20 UTC, or second 252818 of GPS week 2288.
EXPECTED_ROWS = [(1700000000200000000, 49.5, -8.25, 0.5), (1700000000400000000, 49.6, -8.35, 2)]
CSV = "stamp,latitude,longitude,sigma\n1700000000.2,49.5,-8.25,0.5\n1700000000.4,49.6,-8.35,2\n"
ROSTOPIC = (
    "%time,field.header.seq,field.header.stamp,field.header.frame_id,field.status.status,field.status.service,"
    "field.latitude,field.longitude,field.position_covariance0,field.position_covariance4\n"
    "1700000000290000000,1,1700000000200000000,gps,0,1,49.5,-8.25,0.25,0.2\n"
    "1700000000490000000,2,1700000000400000000,gps,0,1,49.6,-8.35,1.0,4.0\n"
)
RTKLIB = (
    "% program : RTKPOST\n%  {}  latitude(deg) longitude(deg) height(m) Q ns sdn(m) sde(m) sdu(m)\n"
    "{}.200  49.5 -8.25 50.0 2 9 0.5 0.4 1.0\n{}.400  49.6 -8.35 50.0 5 9 1.0 2.0 3.0\n"
)
RMC = "GNRMC,221320.20,A,4930.000,N,00815.000,W,2.9,,141123,,,A"
GGA = "GNGGA,221320.20,4930.000,N,00815.000,W,5,12,0.8,50.0,M,47.0,M,,"
NEXT_EPOCH = ("GNGGA,221320.40,4936.000,N,00821.000,W,1,12,3.0,50.0,M,47.0,M,,", "GNGST,221320.40,1,1,1,0,1.5,2.0,3")


def format_nmea(*bodies):
    return "".join(f"${body}*{reduce(xor, body.encode()):02X}\r\n" for body in bodies)


@pytest.fixture
def write_file(tmp_path):
    def write_text(text):
        path = tmp_path / "fixes.txt"
        path.write_bytes(text.encode())
        return path

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRun 3\r\n\r\n" + CSV.replace("\n", "\r\n") + ",,,\r\n",
        "# " + CSV.replace(",", " ") + "# end\n",
        CSV.replace(",", "; "),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t").replace(".2", "200000000", 1).replace(".4", "400000000"),
        CSV.replace("1700000000", "2023-11-14T22:13:20").replace(",49", "Z,49"),
        '"Lon (deg)","Lat (deg)",Time,Sigma,Note\n-8.35,49.6,1700000000.4,2,"a, b"\n-8.25,49.5,1700000000.2,0.5,\n',
        "stamp,time,gps_lat,gps_lon,sigma [cm]\n1700000000.2,1,49.5,-8.25,50\n1700000000.4,2,49.6,-8.35,200\n",
        "sec,nanosec,lat,lon,sigma\n1700000000,200000000,49.5,-8.25,0.5\n1700000000,400000000,49.6,-8.35,2\n",
        ROSTOPIC,
        RTKLIB.format("GPST", *["2023/11/14 22:13:38"] * 2),
        RTKLIB.format("GPST", *["2288 252818"] * 2),
        RTKLIB.format("UTC", *["2023/11/14 22:13:20"] * 2),
        RTKLIB.format("JST", *["2023/11/15 07:13:20"] * 2),
        format_nmea(RMC, GGA, "GPGSV,1,1,00", *NEXT_EPOCH),
        format_nmea(GGA, RMC, *NEXT_EPOCH).replace("$", "[serial] $"),
    ],
)
def test_read_fixes_gives_same_values_for_every_format(write_file, text):
    path = write_file(text)
    fixes, dropped_line_count = read_fixes(path)
    assert [(fix.stamp_ns, fix.latitude, fix.longitude, fix.sigma_m) for fix in fixes] == EXPECTED_ROWS
    assert dropped_line_count == 0
    assert is_fix_file(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,49,8\n", "needs a header"),
        (CSV + "1700000000.6,4930.5,815.2,1", "line 4.*not in degrees"),
        (CSV + "1700000000.6,49", "line 4: 2 values"),
        (CSV + "1700000000.6,49.7N,8.4,1", "line 4: latitude '49.7N'"),
        (CSV + "22:13:20,49.7,8.4,1", "line 4: stamp '22:13:20'"),
        (CSV.replace("stamp", "runtime"), "no time column"),
        (CSV.replace("sigma", "lat"), "several latitude columns"),
        (RTKLIB.format("GPST", "2288 1", "2288 2").replace("latitude(deg)", "x-ecef(m)"), "no latitude.deg. column"),
        (RTKLIB.format("GPST", "2288 1", "2288 2") + "2288 3 49", "line 5: expected"),
        (format_nmea(GGA), "date of its fixes is unknown"),
    ],
)
def test_read_fixes_names_cause_of_invalid_file(write_file, text, cause):
    with pytest.raises(RecordingError, match=cause):
        read_fixes(write_file(text))


def test_stamp_unit_is_inferred_once_per_file(write_file):
    stamps_ns = [index * NS_PER_S // 5 for index in range(450, 550)]
    fixes, _ = read_fixes(write_file("stamp,lat,lon\n" + "".join(f"{stamp_ns},49,8\n" for stamp_ns in stamps_ns)))
    assert [fix.stamp_ns for fix in fixes] == stamps_ns


def test_nmea_counts_damaged_sentences_and_keeps_outages(write_file, caplog):
    no_fix = format_nmea("GNGGA,221320.60,,,,,0,00,99.9,,,,,,", GGA.replace("20.20", "20.80").replace("W,5", "W,6"))
    text = format_nmea(RMC, GGA) + format_nmea(NEXT_EPOCH[0]).replace("4936", "4937") + no_fix + "$GNGGA,221321.00,49"
    fixes, dropped_line_count = read_fixes(write_file(text))
    assert [fix.is_valid for fix in fixes] == [True, False, False]
    assert fixes[0].altitude == 97
    assert dropped_line_count == 2
    assert "first in line 3" in caplog.text


def test_nmea_without_date_crosses_midnight_near_reference(write_file):
    text = format_nmea(GGA.replace("221320.20", "235959.50"), GGA.replace("221320.20", "000000.50"))
    fixes, _ = read_fixes(write_file(text), reference_stamp_ns=1700000000 * NS_PER_S)
    assert [fix.stamp_ns / NS_PER_S for fix in fixes] == [1700006399.5, 1700006400.5]


def test_reference_trajectory_reports_fixes_without_position(write_file, caplog):
    trajectory = read_reference_trajectory(write_file(CSV + "1700000000.6,,,\n1700000000.8,nan,nan,1\n"))
    assert len(trajectory.positions) == 2
    assert "dropped 2 fixes" in caplog.text


@pytest.mark.parametrize(("variance", "expected_sigma_m"), [(0.25, 0.5), (math.nan, 1.0), (0.0, 1.0), (-1.0, 1.0)])
def test_invalid_covariance_gives_default_sigma_despite_known_type(variance, expected_sigma_m):
    builder = MessageBuilder.for_rosbags(get_typestore(Stores.ROS2_HUMBLE))
    message = builder.build_nav_sat_fix(builder.build_header(1, "gps"), 49.0, 8.4, math.nan, np.eye(3) * variance)
    assert FixValidator(GnssSettings()).get_sigma(parse_fix_message(message)) == expected_sigma_m
