"""The parts of a self-contained HTML page. They hold plain text, which the template escapes."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from bev_odom2_ros.utils.files import replace_atomically


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty for a table without a header row
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Image:
    data: bytes
    alt_text: str
    media_type: str = "image/png"

    @property
    def data_uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class Figure:
    images: Sequence[Image]  # shown in one row
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    description: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    warnings: Sequence[str] = ()
    collapsed_text: str = ""  # preformatted, and shown when the title is clicked


def write_report(path: Path, title: str, sections: Iterable[Section]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = environment.get_template("report.html.j2").render(title=title, sections=sections)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
