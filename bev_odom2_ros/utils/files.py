"""Size-limited reading of text files, and atomic writing."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def read_text(path: Path, error_type: type[Exception], max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise error_type(f"{path} is larger than the limit of {max_bytes:,} bytes for such a file")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise error_type(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise error_type(f"{path} is not UTF-8 text: save it with that encoding") from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path, which replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
