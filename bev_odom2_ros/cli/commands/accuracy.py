"""`bev-odom2 accuracy`: measures the tables of docs/accuracy.md."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from bev_odom2_ros.benchmarks.accuracy import ESTIMATORS, measure_case
from bev_odom2_ros.benchmarks.accuracy_cases import list_cases, select_cases
from bev_odom2_ros.benchmarks.accuracy_tables import format_accuracy_tables
from bev_odom2_ros.benchmarks.fault_campaign import format_campaign_tables, measure_clip
from bev_odom2_ros.cli.arguments import DEFAULT_CAMPAIGN_CLIP_COUNT
from bev_odom2_ros.core.errors import RecordingError, SettingsError
from bev_odom2_ros.utils.files import read_text, replace_atomically

MAX_PAGE_BYTES = 10_000_000
_START_MARKER = "<!-- measured -->"
_END_MARKER = "<!-- end of measured -->"

Item = TypeVar("Item")
Result = TypeVar("Result")


def execute_accuracy(options: Namespace) -> None:
    has_case_selection = bool(options.cases or options.estimators)
    if options.campaign and has_case_selection:
        raise SettingsError("--campaign runs no cases, so it cannot be combined with --cases or --estimators")
    if options.page:
        if has_case_selection or options.campaign:
            raise SettingsError("--page replaces all tables, so it excludes --cases, --estimators and --campaign")
        _split_page(options.page)  # fail before measuring
    sections = []
    if not options.campaign:
        sections.append(_measure_cases(options))
    if not has_case_selection:
        sections.append(_run_fault_campaign(options))
    tables = "\n".join(sections)
    print(tables)
    if options.page:
        head, tail = _split_page(options.page)  # read again, to keep edits that were made in the meantime
        with replace_atomically(options.page) as temporary_path:
            temporary_path.write_text(head + tables + tail, encoding="utf-8")


def _measure_cases(options: Namespace) -> str:
    cases = select_cases(list_cases(options.data, options.duckietown, options.robots), options.cases)
    measure = partial(measure_case, estimators=options.estimators or ESTIMATORS, model=options.model)
    results = _map_in_processes(measure, cases, options.jobs, "sequence")
    return format_accuracy_tables(list(zip(cases, results, strict=True)))


def _run_fault_campaign(options: Namespace) -> str:
    clip_indices = range(options.campaign or DEFAULT_CAMPAIGN_CLIP_COUNT)
    measure = partial(measure_clip, seed=options.seed, model=options.model)
    tables = format_campaign_tables(_map_in_processes(measure, clip_indices, options.jobs, "clip"))
    return f"### Fault campaign\n\n{tables.rstrip()}\n"


def _map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int, unit: str
) -> list[Result]:
    with ProcessPoolExecutor(process_count) as pool:
        return list(tqdm(pool.map(function, items), total=len(items), unit=unit, disable=None))


def _split_page(path: Path) -> tuple[str, str]:
    """Return the text before the tables and that after them."""
    match = re.fullmatch(
        f"(?s)(.*?{_START_MARKER}\n).*?({_END_MARKER}.*)", read_text(path, RecordingError, MAX_PAGE_BYTES)
    )
    if match is None:
        raise RecordingError(f"{path} lacks the lines {_START_MARKER} and {_END_MARKER} that enclose the tables")
    head, tail = match.groups()
    return head, tail
