"""Selects one node's sections from a ROS 2 parameter file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.utils.yaml_files import read_mapping

PARAMETERS_KEY = "ros__parameters"
_BUILTIN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
_WILDCARD_PATTERNS = {"**": "(/[^/]+)*", "*": "/[^/]+"}


class ParameterSection(NamedTuple):
    values: dict[str, Any]
    is_global: bool = False  # the node name is a wildcard, so the section can hold other nodes' parameters


def is_builtin_parameter(name: object) -> bool:
    """Return whether rclpy declares this parameter itself."""
    return str(name).partition(".")[0] in _BUILTIN_PARAMETERS


def read_parameter_sections(path: Path, node_names: tuple[str, ...], namespace: str | None) -> list[ParameterSection]:
    """Return the sections that apply, by increasing precedence: the global ones, then those of each of `node_names`.

    A plain `name: value` mapping is one section. A `namespace` of None matches any, unless that is ambiguous.
    """
    contents = read_mapping(path, SettingsError)
    sections = dict(_iterate_sections(contents, ""))
    if not sections:
        return [ParameterSection(contents)]

    selected = []
    explicit_namespaces = set()
    for name in ("**", "*", *node_names):
        for pattern, values in sections.items():
            namespace_pattern, _, node_name = pattern.rpartition("/")
            if node_name != name or not _matches_namespace(namespace_pattern, namespace):
                continue
            if not isinstance(values, dict):
                raise SettingsError(f"{path}: {PARAMETERS_KEY} of {pattern} must hold `name: value` lines")
            selected.append(ParameterSection(values, is_global=name in _WILDCARD_PATTERNS))
            if namespace_pattern and "*" not in namespace_pattern:
                explicit_namespaces.add(namespace_pattern)
    if not selected:
        raise SettingsError(
            f"{path} has no parameters for the node {node_names[-1]}; its sections are {', '.join(sections)}"
        )
    if len(explicit_namespaces) > 1:
        raise SettingsError(f"{path} has sections for several namespaces: {', '.join(sorted(explicit_namespaces))}")
    return selected


def _iterate_sections(mapping: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield (node name pattern, parameters). Namespaces can be nested keys."""
    for key, value in mapping.items():
        if key == PARAMETERS_KEY:
            yield prefix, value or {}
        elif isinstance(value, dict):
            yield from _iterate_sections(value, f"{prefix}/{str(key).strip('/')}")


def _matches_namespace(pattern: str, namespace: str | None) -> bool:
    """A section without a namespace applies in every namespace."""
    if namespace is None or not pattern:
        return True
    expression = "".join(_WILDCARD_PATTERNS.get(token, "/" + re.escape(token)) for token in pattern.split("/")[1:])
    return re.fullmatch(expression, namespace.rstrip("/")) is not None
