"""The folder in which commands keep compiled code. The library never keeps any by itself."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 300_000_000
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_CACHE_ERROR = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.+?)'")


def keep_compiled_code(cache: Path | None = None) -> None:
    """Point JAX and our workers at a folder in the user's cache, unless the user has chosen one."""
    if _FOLDER in os.environ:
        return
    with suppress(OSError, RuntimeError):  # With no home or no room, nothing is kept.
        home = Path(cache or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vemodels")
        # Machines that share a home folder may not share a processor.
        folder = home / f"compiled-{platform.node()}"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _drop_oldest(home)
        os.environ[_FOLDER] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _drop_oldest(home: Path) -> None:
    """The limit covers every host, since a container may have a new name at each start."""
    files = [(path.stat(), path) for path in home.glob("compiled-*/*")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink()


def handled_cache_error(warning: Warning | str) -> bool:
    """Whether JAX warned about its cache. If it could not read an entry, that entry is deleted.

    JAX never overwrites an entry, so a truncated one would be compiled again on every run. The
    warning names only the function, so that function's other entries go too.
    """
    found = _CACHE_ERROR.match(str(warning))
    if found and found[1] == "reading" and (folder := os.environ.get(_FOLDER)):
        with suppress(OSError):
            for path in Path(folder).iterdir():
                if path.name.startswith(f"{found[2]}-") and path.name.endswith("-cache"):
                    path.unlink()
    return bool(found)
