import numpy as np
import pytest

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.formats import stamps, tables

CLEAN = "stamp,x,y\n0.5,-1.25,2\n1.5,3.5,4\n2.5,5.75,6\n"
EXPECTED = [[0.5, -1.25, 2], [1.5, 3.5, 4], [2.5, 5.75, 6]]


def open_text(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return tables.open_table(path, lambda names: {"x", "y"} <= set(names))


def edit_lines(template):
    return "".join(template.format(line) + "\n" for line in CLEAN.splitlines())


VARIANTS = {
    "clean": CLEAN,
    "bom_crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": "# " + CLEAN.replace(",", "  "),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "semicolons_decimal_commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "spaces_decimal_commas": CLEAN.replace(",", " ").replace(".", ","),
    "quoted": edit_lines('"{}"').replace(",", '","'),
    "upper_case_units": CLEAN.replace("stamp,x,y", "Stamp (s),X [m],Y_m"),
    "titles": "Run 7,,\nExported 2024-05-01 12:30,,\n,,\n" + CLEAN + ",,\nEnd of file\n",
    "empty_columns": edit_lines(",{},,"),
    "comments": CLEAN.replace("4\n", "4 # 3 checked\n% 1,2,3\n"),
    "repeated_header": CLEAN.replace("4\n", "4\nstamp,x,y\n"),
    "labelled_header": CLEAN.replace("stamp,x,y", "# columns: stamp x y"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_reads_same_values_in_every_dialect(tmp_path, variant):
    table = open_text(tmp_path, VARIANTS[variant])
    assert table.column_names == ["stamp", "x", "y"]
    assert table.read_numbers().tolist() == EXPECTED


@pytest.mark.parametrize("delimiter", ",;\t")
def test_rows_keep_empty_cells_and_line_numbers(tmp_path, delimiter):
    table = open_text(tmp_path, "stamp,x,y\n1,,\n\n2,,5\n3,4,5\n4,4,5\n".replace(",", delimiter))
    assert list(table.iterate_rows())[:2] == [(2, ["1", "", ""]), (4, ["2", "", "5"])]


def test_columns_have_units_from_heading_or_unit_row(tmp_path):
    table = open_text(tmp_path, "time_ns,x,y (feet)\n,mm,\n1,2,3\n")
    assert table.columns == (("time", "ns"), ("x", "mm"), ("y", "ft"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "3.5,1\n", "line 5: 2 values, expected 3"),
        ("1 2\n1 2 3\n1 2 3\n", "line 1: 2 values, expected 3"),
        (CLEAN.replace("3.5", "nan"), "line 3: 'nan' is not a finite number"),
        (CLEAN.replace("3.5", '"3,500"'), "line 3: '3,500'"),
        (CLEAN.replace("1.5,", "#VALUE!,"), "line 3: '#VALUE!'"),
        ("stamp,x,y\n", "no rows of numbers"),
    ],
)
def test_table_error_names_line_and_value(tmp_path, text, cause):
    with pytest.raises(RecordingError, match=cause):
        open_text(tmp_path, text).read_numbers()


@pytest.mark.parametrize("start_s", [0, 1, 70, 1_700_000_000])
@pytest.mark.parametrize("units_per_second", [1, 10**3, 10**6, 10**9])
def test_stamp_unit_is_inferred_per_file(start_s, units_per_second):
    values = (start_s + np.arange(600) / 10) * units_per_second
    assert stamps.infer_units_per_second(values, "file") == units_per_second


def test_ambiguous_stamp_unit_must_be_stated():
    values = np.arange(0.0, 100, 5)
    assert stamps.infer_units_per_second(values, "file", "ms") == 1000
    with pytest.raises(RecordingError, match="seconds or milliseconds"):
        stamps.infer_units_per_second(values, "file")
