"""The user's files that a cell reads: their digest for its identity, and copies for a cluster."""

import hashlib
import re
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import vemodels
from vemodels._support import registry
from vemodels.errors import InputError
from vemodels.experiments.settings import Experiment
from vemodels.experiments.sweeps.cell import shared

_PACKAGES = "dm-haiku gymnasium jax jaxlib mctx numpy optax scikit-learn scipy"


def package_versions() -> dict[str, str]:
    """The version of everything that a cell's numbers depend on, and JAX's backend."""
    names = _PACKAGES.split() + ["mujoco"] * bool(find_spec("mujoco"))
    others = {name: metadata.version(name) for name in names}
    backend = "cpu"  # Where there can be no other, a command is spared loading JAX.
    if "jax" in sys.modules or find_spec("jax_plugins") or find_spec("libtpu"):
        import jax

        backend = jax.default_backend()
    return {"vemodels": vemodels.__version__, **others, "backend": backend}


@dataclass(frozen=True)
class Input:
    """The files behind one setting.

    Attributes:
        files: the content of each file. They are all within `folder`.
        reference: the setting's value relative to that folder, or None for an installed module,
            which a worker imports for itself.
        token: the unique identity of a Python object, which has no files.
    """

    files: dict[Path, bytes]
    folder: Path
    reference: str | None
    token: str = ""

    @cached_property
    def digest(self) -> str:
        parts = (hashlib.sha256(self.files[name]).digest() for name in sorted(self.files))
        return self.token or hashlib.sha256(b"".join(parts)).hexdigest()


def inputs_of(cell: Experiment) -> dict[str, Input]:
    """The files behind each setting that names a file or the user's code."""
    found = {name: _input(value) for name, value in vars(cell).items() if isinstance(value, str)}
    return {name: source for name, source in found.items() if source}


def check_unchanged(cell: Experiment) -> None:
    """Refuse a cell whose files were edited, since it would be stored under their old digest."""
    for source in inputs_of(cell).values():
        for path, content in source.files.items():
            if not path.is_file() or path.read_bytes() != content:
                raise InputError(f"{path} changed while the cells were running. Run them again.")


def with_copies(cell: Experiment, inputs: dict[str, Input], folder: Path) -> Experiment:
    """Write `inputs` under `folder`, and return the cell that reads them there."""
    moved: dict[str, Any] = {}
    for setting, source in inputs.items():
        if source.reference is not None:
            for original, content in source.files.items():
                path = folder / source.digest / original.relative_to(source.folder)
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
            moved[setting] = str(folder / source.digest / source.reference)
    return replace(cell, **moved)


@shared(256)
def _input(value: str) -> Input | None:
    if isinstance(value, registry.Given):
        return Input({}, Path(), None, value.token)
    if in_gymnasium := re.match(r"(?i:gym):([\w.]+):", value):
        return _module(in_gymnasium[1])
    if (parts := registry.split(value)) is None:
        file, keywords = registry.path_and_keywords(value)
        path = Path(file).absolute()
        if not path.suffix and path.name == file:  # A bare word is never a file.
            return None
        # A Minari log is a folder, and may be named by its own `data`.
        within = path.glob("*.*" if (path / "main_data.hdf5").is_file() else "data/*.*")
        found = [path] if path.is_file() else sorted(filter(Path.is_file, within))
        files = {each: each.read_bytes() for each in found}
        return Input(files, path.parent, path.name + keywords) if files else None
    home, name = parts
    if home.endswith(".py"):
        path = Path(home).resolve()
        return Input(registry.with_imports(path, path.parent), path.parent, f"{path.name}:{name}")
    registry.load(value)
    return _module(home, name)


def _module(home: str, name: str | None = None) -> Input | None:
    if (origin := getattr(registry.import_users(home), "__file__", None)) is None:
        return None
    path, here = Path(origin).resolve(), Path.cwd()
    if not path.is_relative_to(here / home.partition(".")[0]) and path.parent != here:
        return Input({path: path.read_bytes()}, path.parent, None)
    reference = f"{path.name}:{name}" if name and path.parent == here else None
    return Input(registry.with_imports(path, here), here, reference)
