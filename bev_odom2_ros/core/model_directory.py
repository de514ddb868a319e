"""Atomic replacement of the model in a directory that may also contain other files, such as a training checkpoint.

The new model is written to a staging subdirectory. One rename commits it as the journal, and its files are then copied
over the old ones. Readers use the journal while it exists, so after an interruption at any point they load either the
complete old model or the complete new one.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import GRAPH_FILENAMES, METADATA_FILENAME, WEIGHTS_FILENAME

_STAGING_NAME = ".model-staging"
_JOURNAL_NAME = ".model-journal"


def resolve_model_files(directory: Path) -> Path:
    """Return the directory that contains the current files of the model in `directory`."""
    journal = directory / _JOURNAL_NAME
    return journal if journal.is_dir() else directory


def check_model_replaceable(directory: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise `ModelError` if writing a model to `directory` would replace one of `inputs`, or a file of no model."""
    has_model = (resolve_model_files(directory) / METADATA_FILENAME).is_file()
    input_files = [path for path in inputs if path.is_file()]
    for filename in (*GRAPH_FILENAMES, WEIGHTS_FILENAME):
        path = directory / filename
        if not path.exists():
            continue
        if any(map(path.samefile, input_files)):
            raise ModelError(f"{path} is an input, which is never overwritten: choose another --out")
        if not has_model:
            raise ModelError(
                f"{path} has no {METADATA_FILENAME} in its directory, so it is not part of a model and is never "
                "overwritten: move it, or choose another --out"
            )


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_files(directory: Path, filenames: list[str]) -> None:
    for filename in filenames:
        _sync_path(directory / filename)
    _sync_path(directory)


def _apply_journal(directory: Path) -> None:
    journal = directory / _JOURNAL_NAME
    filenames = [path.name for path in journal.iterdir()]
    for filename in filenames:
        (directory / filename).unlink(missing_ok=True)  # never write through a link to another model's file
        shutil.copyfile(journal / filename, directory / filename)
    _sync_files(directory, filenames)
    shutil.rmtree(journal.rename(directory / _STAGING_NAME))


@contextmanager
def replace_model_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace those in `directory` if the block ends normally."""
    check_model_replaceable(directory)
    staging = directory / _STAGING_NAME
    shutil.rmtree(staging, ignore_errors=True)
    if (directory / _JOURNAL_NAME).is_dir():
        _apply_journal(directory)
    staging.mkdir(parents=True)
    try:
        yield staging
        _sync_files(staging, [path.name for path in staging.iterdir()])
        staging.rename(directory / _JOURNAL_NAME)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _sync_path(directory)
    _apply_journal(directory)
