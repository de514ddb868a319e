import os
import shutil
import sys

import pytest

from bev_odom2_ros.core import model_directory
from bev_odom2_ros.core.model_directory import replace_model_atomically, resolve_model_files

FILENAMES = ("frame.onnx", "pair.onnx", "model.json")


def write_model(directory, contents):
    with replace_model_atomically(directory) as staging:
        for filename in FILENAMES:
            (staging / filename).write_text(contents)


def read_model(directory):
    return {(resolve_model_files(directory) / filename).read_text() for filename in FILENAMES}


def test_replace_model_leaves_one_complete_model_when_killed_at_any_line(tmp_path):
    """A copy of the directory before each executed line is the state that SIGKILL would leave there."""
    directory = tmp_path / "model"
    write_model(directory, "old")
    (directory / "checkpoint.pt").write_text("training state")
    snapshots = []

    def take_snapshot(frame, event, _argument):
        if frame.f_code.co_filename != model_directory.__file__:
            return None
        snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
        return take_snapshot

    previous_tracer = sys.gettrace()
    sys.settrace(take_snapshot)
    try:
        write_model(directory, "new")
    finally:
        sys.settrace(previous_tracer)

    versions = [read_model(snapshot) for snapshot in snapshots]
    old_count = versions.count({"old"})
    assert 0 < old_count < len(versions)
    assert versions[old_count:] == [{"new"}] * (len(versions) - old_count)
    for snapshot in snapshots[::4]:
        write_model(snapshot, "newest")
        assert read_model(snapshot) == {"newest"}
        assert {path.name for path in snapshot.iterdir()} == {*FILENAMES, "checkpoint.pt"}


def test_replace_model_does_not_write_through_links(tmp_path):
    write_model(tmp_path / "original", "old")
    shutil.copytree(tmp_path / "original", tmp_path / "linked", copy_function=os.symlink)
    write_model(tmp_path / "linked", "new")
    assert read_model(tmp_path / "original") == {"old"}


def test_replace_model_keeps_the_old_model_after_an_exception(tmp_path):
    write_model(tmp_path, "old")
    with pytest.raises(TypeError):
        write_model(tmp_path, None)
    assert read_model(tmp_path) == {"old"}
    assert {path.name for path in tmp_path.iterdir()} == set(FILENAMES)
