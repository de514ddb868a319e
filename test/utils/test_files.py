import pytest

from bev_odom2_ros.utils.files import replace_atomically
from bev_odom2_ros.utils.yaml_files import read_mapping


def test_atomic_replacement_touches_no_other_file(tmp_path):
    (tmp_path / "result.part").write_text("unrelated")
    with replace_atomically(tmp_path / "result") as path:
        path.write_text("complete")
    with pytest.raises(ZeroDivisionError), replace_atomically(tmp_path / "result") as path:
        path.write_text("partial") / 0
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "result": "complete",
        "result.part": "unrelated",
    }


@pytest.mark.parametrize("text", [b"width: 640\n---\n", b"width: 640\r\n---\r\n\r\n", b"%YAML:1.0\n---\nwidth: 640"])
def test_read_mapping_accepts_document_markers(tmp_path, text):
    (tmp_path / "camera.yaml").write_bytes(text)
    assert read_mapping(tmp_path / "camera.yaml", ValueError) == {"width": 640}
