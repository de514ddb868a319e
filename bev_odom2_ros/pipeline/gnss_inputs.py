"""Reads the odometry and the fixes for an offline GNSS fusion, with the antenna's offset and a common clock."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.datasets.bag_transforms import read_transform_tree
from bev_odom2_ros.formats import fixes, messages, results
from bev_odom2_ros.formats.bag_reader import Bag, list_storage_files, open_bag
from bev_odom2_ros.formats.topics import NAV_SAT_FIX_TYPE, ODOMETRY_TYPE
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.clock_offset import estimate_clock_offset
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.pipeline.gnss_replay import Event, merge_events, select_valid_fixes

MAX_ESTIMATED_OFFSET_S = 40.0  # GPS time is 18 s ahead of UTC, and TAI 37 s
MIN_RELATIVE_LATENCY_S, MAX_RELATIVE_LATENCY_S = -1.5, 3.0  # of the fixes in a bag, relative to the odometry

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GnssInputs:
    events: list[Event]  # on the odometry's clock
    settings: GnssSettings  # with the antenna's offset from TF
    time_offset_s: float = 0.0  # already added to the fixes' stamps
    excluded_fix_count: int = 0  # after the end of the recording
    dropped_line_count: int = 0
    partial: str = ""  # why the recording is incomplete


@dataclass(frozen=True)
class _OdometrySource:
    samples: list[OdometrySample]
    base_frame: str
    bag_path: Path  # where a topic of fixes is
    end_ns: int
    latency_s: float | None = None  # median of receive time minus stamp
    partial: str = ""


@dataclass(frozen=True)
class _FixSource:
    fixes: list[Fix]
    dropped_line_count: int = 0
    latency_s: float | None = None
    antenna_offset: tuple[float, float] | None = None


def extract_odometry_samples(run: results.RunResults) -> list[OdometrySample]:
    """Return what the odometry node would have published: nothing for a `lost` step."""
    steps = run.steps
    midpoints_s = steps.stamps_ns / NS_PER_S - steps.intervals_s / 2
    poses = run.trajectory.planar_poses[np.searchsorted(np.asarray(run.trajectory.stamps_s), midpoints_s)]
    twist_variances = steps.variances / steps.intervals_s[:, None] ** 2
    return [
        OdometrySample(int(steps.stamps_ns[index]), poses[index], twist_variances[index])
        for index in np.flatnonzero(steps.is_measured)
    ]


def _read_run_odometry(directory: Path) -> _OdometrySource:
    run = results.read_results(directory)
    samples = extract_odometry_samples(run)
    if not samples:
        raise RecordingError(f"{directory} has no measured step")
    return _OdometrySource(
        samples,
        base_frame=run.summary.get("settings", {}).get("base_frame", Settings.base_frame),
        bag_path=Path(run.summary.get("input", directory)),
        end_ns=int(run.steps.stamps_ns[-1]),
        partial=run.partial,
    )


def _compute_latency_s(bag: Bag, topic: str) -> float:
    if not bag.has_header_stamps(topic):
        return 0.0
    latencies_ns = [time_ns - messages.get_stamp_ns(message) for time_ns, message in bag.read_timed_messages(topic)]
    return float(np.median(latencies_ns)) / NS_PER_S


def _read_bag_odometry(bag: Bag, topic: str) -> _OdometrySource:
    candidates = bag.find_topics([ODOMETRY_TYPE])
    if not topic and not candidates:
        raise RecordingError(f"{bag.path} has no Odometry topic: give the output directory of `bev-odom2 run`")
    if not topic and len(candidates) > 1:
        raise RecordingError(
            f"{bag.path} has {len(candidates)} Odometry topics: give --odometry one of {', '.join(candidates)}"
        )
    topic = bag.require_topic(topic or candidates[0], (ODOMETRY_TYPE,), "--odometry")
    samples = []
    base_frame = ""
    for stamp_ns, message in bag.read_stamped_messages(topic):
        if (sample := messages.parse_odometry(message)) and sample.is_valid:
            samples.append(replace(sample, stamp_ns=stamp_ns))
            base_frame = messages.normalize_frame_id(message.child_frame_id)
    if not samples:
        raise RecordingError(f"{bag.path} has no valid pose on {topic}")
    partial = "the bag is truncated" if bag.is_truncated else ""
    base_frame = base_frame or Settings.base_frame
    return _OdometrySource(samples, base_frame, bag.path, samples[-1].stamp_ns, _compute_latency_s(bag, topic), partial)


def _read_odometry(path: Path, topic: str) -> _OdometrySource:
    if (path / results.STEPS_FILENAME).is_file():
        return _read_run_odometry(path)
    if not list_storage_files(path):
        raise RecordingError(f"{path} is neither a bag nor an output directory of `bev-odom2 run`")
    with open_bag(path) as bag:
        return _read_bag_odometry(bag, topic)


def _read_fixes(gnss: str, odometry: _OdometrySource, needs_antenna_offset: bool) -> _FixSource:
    if Path(gnss).is_file() or not list_storage_files(odometry.bag_path):
        return _FixSource(*fixes.read_fixes(Path(gnss), odometry.samples[0].stamp_ns))
    with open_bag(odometry.bag_path) as bag:
        topic = bag.require_topic(gnss, (NAV_SAT_FIX_TYPE,), "--gnss a file or")
        received_fixes = []
        frame = ""
        for stamp_ns, message in bag.read_stamped_messages(topic):
            received_fixes.append(replace(fixes.parse_fix_message(message), stamp_ns=stamp_ns))
            frame = messages.normalize_frame_id(message.header.frame_id)
        antenna_offset = None
        if needs_antenna_offset and frame:
            tree = read_transform_tree(bag, topic, frame, [odometry.base_frame])
            if (base_from_antenna := tree.lookup_transform(odometry.base_frame, frame)) is not None:
                x, y, _ = messages.project_to_plane(base_from_antenna).tolist()
                antenna_offset = x, y
        return _FixSource(received_fixes, latency_s=_compute_latency_s(bag, topic), antenna_offset=antenna_offset)


def _correlate_streams(samples: Sequence[OdometrySample], received_fixes: Sequence[Fix], lever_arm: complex) -> float:
    origin_ns = samples[0].stamp_ns
    margin_ns = MAX_ESTIMATED_OFFSET_S * NS_PER_S
    rows = sorted(
        ((fix.stamp_ns - origin_ns) / NS_PER_S, fix.latitude, fix.longitude)
        for fix in select_valid_fixes(received_fixes)
        if origin_ns - margin_ns <= fix.stamp_ns <= samples[-1].stamp_ns + margin_ns
    )
    if not rows:
        return 0.0
    fix_times_s, latitudes, longitudes = np.array(rows).T
    east, north, _ = Datum(latitudes[0], longitudes[0]).to_local(latitudes, longitudes, 0.0).T
    odometry_rows = sorted(((sample.stamp_ns - origin_ns) / NS_PER_S, *sample.pose) for sample in samples)
    odometry_times_s, x, y, yaw = np.array(odometry_rows).T
    antenna_positions = x + 1j * y + lever_arm * np.exp(1j * yaw)
    return estimate_clock_offset(
        fix_times_s, east + 1j * north, odometry_times_s, antenna_positions, MAX_ESTIMATED_OFFSET_S
    )


def _estimate_time_offset(odometry: _OdometrySource, receiver: _FixSource, settings: GnssSettings) -> float:
    """Return the seconds to add to the fixes' stamps; reject an offset that only the receive times show."""
    if offset_s := _correlate_streams(odometry.samples, receiver.fixes, settings.lever_arm):
        _logger.warning("clock offset: %+.2f s is added to the fixes' stamps to match the odometry", offset_s)
        return offset_s
    if odometry.latency_s is not None and receiver.latency_s is not None:
        latency_s = receiver.latency_s - odometry.latency_s
        if not MIN_RELATIVE_LATENCY_S < latency_s < MAX_RELATIVE_LATENCY_S:
            raise RecordingError(
                f"clock offset: by their receive times, the fixes' stamps are {-latency_s:+.1f} s from the odometry's "
                f"(GPS time is +18 s); give --time-offset {latency_s:.1f}, or 0 if the stamps are correct"
            )
    return 0.0


def read_gnss_inputs(path: Path, gnss: str, odometry_topic: str, settings: GnssSettings) -> GnssInputs:
    """`path` is a bag or a results directory; `gnss` is a file, or a topic of that bag or of the run's input."""
    odometry = _read_odometry(path, odometry_topic)
    receiver = _read_fixes(gnss, odometry, not settings.has_antenna_offset)
    if receiver.antenna_offset:
        antenna_x, antenna_y = receiver.antenna_offset
        settings = settings.with_overrides({"antenna_x": antenna_x, "antenna_y": antenna_y})
    offset_s = settings.fix_time_offset
    if offset_s is None:
        offset_s = _estimate_time_offset(odometry, receiver, settings)
    shifted_fixes = [replace(fix, stamp_ns=fix.stamp_ns + round(offset_s * NS_PER_S)) for fix in receiver.fixes]
    events = merge_events(odometry.samples, shifted_fixes)
    included_events = [event for event in events if not isinstance(event, Fix) or event.stamp_ns <= odometry.end_ns]
    excluded_count = len(events) - len(included_events)
    return GnssInputs(
        included_events, settings, offset_s, excluded_count, receiver.dropped_line_count, odometry.partial
    )
