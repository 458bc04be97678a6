"""Writing files, so that none is left half written and none of the user's own is lost."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from vemodels.errors import InputError

FIGURE_MARK = "Drawn by vemodels"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only once it is complete and on disk."""
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def check_replaceable(path: Path, is_ours: Callable[[Path], object]) -> None:
    """Refuse to replace a file that vemodels did not write. An empty one has nothing to lose."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
        raise InputError(
            f"{path} would be replaced, and it is not an earlier output of this kind from "
            "vemodels. Move it, or write somewhere else."
        )


def is_our_figure(path: Path) -> bool:
    return FIGURE_MARK.encode() in path.read_bytes()
