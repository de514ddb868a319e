"""Reads YAML mappings, including the dialects of OpenCV and `rostopic echo`."""

import re
from pathlib import Path
from typing import Any

import yaml

from bev_odom2_ros.utils.files import read_text

MAX_BYTES = 100_000


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few nested aliases can expand to gigabytes
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _construct_opencv_matrix(loader: Any, node: Any) -> Any:
    return loader.construct_mapping(node, True)


_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _construct_opencv_matrix)
# ROS parses 1e-3 as a float, whereas YAML 1.1 requires a decimal point.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d[\d.]*[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_mapping(path: Path, error_type: type[Exception]) -> dict[Any, Any]:
    text = re.sub(r"(?m)^%YAML:", "#", read_text(path, error_type, MAX_BYTES))
    text = text.rstrip().removesuffix("\n---") + "\n"
    try:
        contents = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise error_type(f"{path}, line {line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise error_type(f"{path} is not valid YAML") from error
    if not isinstance(contents, dict):
        raise error_type(f"{path} must hold `name: value` lines")
    return contents
