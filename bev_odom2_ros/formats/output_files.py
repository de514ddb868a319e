"""Decides which existing files a command may replace: only those that this package wrote, and never an input."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bev_odom2_ros.core.errors import RecordingError

SUMMARY_FILENAME = "summary.json"
CHECKSUMS_KEY = "files"  # in summary.json: the SHA-256 of each file that has no signature; null while it is written

_SIGNATURE_BYTES = 256
_JSON_SIGNATURE = rb'\{\s+"format_version": \d+,'
_REPORT_SIGNATURE = rb'<!doctype html>\s+<html lang="en"><meta charset="utf-8"><meta name="viewport"[^>]*><title>'
_SIGNATURES = {
    SUMMARY_FILENAME: _JSON_SIGNATURE + rb'\s+"(version|partial)"',
    "bridge.json": _JSON_SIGNATURE,
    "model.json": _JSON_SIGNATURE,
    "steps.csv": rb"stamp,previous_stamp,dx,dy,dyaw,",
    "fused.csv": rb"stamp,latitude,longitude,yaw,sigma,mode",
    "estimated_camera.yaml": rb"image_width:",
    "estimated_mount.yaml": rb"camera_height:",
}
_PLANAR_TUM_LINE = re.compile(rb"\d+\.\d{9}( -?\d+\.\d{6}){2} 0 0 0( -?\d\.\d{9}){2}\s*")


def check_output_files(directory: Path, filenames: Iterable[str], overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise a `RecordingError` unless all `filenames` can be written into `directory` without loss."""
    if os.path.lexists(directory) and not directory.is_dir():
        raise RecordingError(f"{directory} is not a directory: choose another --out")
    existing_paths = [directory / name for name in filenames if os.path.lexists(directory / name)]
    input_paths = [path for path in inputs if path.is_file()]
    for path in existing_paths:
        if path.is_file() and any(path.samefile(input_path) for input_path in input_paths):
            raise RecordingError(f"{path} is an input, which is never overwritten: choose another --out")
        if not is_generated_file(path):
            raise RecordingError(
                f"{path} was not written by bev-odom2, or was modified afterwards, so even --overwrite does not "
                "replace it: move it, or choose another --out"
            )
    if existing_paths and not overwrite:
        names = ", ".join(path.name for path in existing_paths)
        raise RecordingError(f"{directory} already contains {names}: choose another --out, or add --overwrite")


def is_generated_file(path: Path) -> bool:
    """Whether this package wrote `path`, judged by its first bytes or by the summary.json in the same directory."""
    if path.name in _SIGNATURES:
        return _has_signature(path, _SIGNATURES[path.name])
    return is_report(path) or (path.is_file() and _is_listed_in_summary(path))


def is_report(path: Path) -> bool:
    return _has_signature(path, _REPORT_SIGNATURE)


def compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _has_signature(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(signature, file.read(_SIGNATURE_BYTES)) is not None


def _is_listed_in_summary(path: Path) -> bool:
    summary_path = path.with_name(SUMMARY_FILENAME)
    if not is_generated_file(summary_path):
        return False
    try:
        summary = json.loads(summary_path.read_bytes())
    except ValueError:
        return False
    if CHECKSUMS_KEY in summary:
        checksums = summary[CHECKSUMS_KEY]
        return path.name in checksums and checksums[path.name] in (None, compute_checksum(path))

    # Releases 0.1.0 and 0.2.0 stored no checksums.
    if path.name == "truth.tum":
        lines = path.read_bytes().splitlines()
        return len(lines) == summary.get("metrics", {}).get("poses") and all(map(_PLANAR_TUM_LINE.fullmatch, lines))
    return path.name in ("trajectory.tum", "trajectory_6dof.tum", "odometry.mcap")
