"""The rows of a grid, and the folder that stores them."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vemodels.errors import InputError, check_path, check_type, check_version, unknown
from vemodels.experiments.commands import COMPARED, FIGURES
from vemodels.storage.files import (
    check_replaceable,
    is_our_figure,
    protect,
    to_csv,
    unprotect,
    write_text,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
FIRST_NAMES = {"ppo": {"max_steps": "time_limit"}}
"""For each command, the settings that earlier versions stored under another name."""


class Failure(NamedTuple):
    """A cell that gave no row, by the settings that distinguish it. Bad input has no `trace`."""

    cell: dict[str, Any]
    cause: str
    trace: str = ""


class Summary(NamedTuple):
    """A small table, the sentences below it, and any `further` summaries to print after it."""

    table: pd.DataFrame
    remarks: tuple[str, ...] = ()
    further: tuple[Summary, ...] = ()


@dataclass(frozen=True, eq=False)
class Results:
    """The results of a grid. Each cell, which is one combination of settings and seed, gives a row.

    Attributes:
        command: the command that was run, such as "run".
        rows: the settings and measurements of each finished cell.
        details: for each row, any other data that the figures need, such as a learning curve.
        settings: every value that each setting took.
        packages: the versions of the packages that computed the rows.
        notes: the warnings that the cells raised.
        failures: the cells that gave no row.
        reused: the number of cells that came from an earlier run.
        baseline: the choice of `with_baseline`, which is not saved.
        points: whether the figures show each seed, which is not saved either.

    Examples:
        >>> from vemodels.experiments import Results, sweep
        >>> sweep("solve", env="catch", discount=[0.9, 0.99]).save("solved")
        >>> results = Results.load("solved")
        >>> results.varying(), results.table["optimal_mean_value"].round(1).tolist()
        (['discount'], [0.9, 9.9])
    """

    command: str
    rows: list[dict[str, Any]]
    details: list[dict[str, Any]]
    settings: dict[str, list[Any]]
    packages: dict[str, str]
    notes: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = ()
    reused: int = 0
    baseline: str | None = None
    points: bool = False

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows as a data frame, whose index is the position in `details`."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def varying(self, *, beyond: tuple[str, ...] = ()) -> list[str]:
        """The names of the settings that differ between cells, other than the seed and `beyond`.

        A setting that is determined by the others, as the planner is by the basis, is left out.
        """
        names = [name for name, values in self.settings.items() if len(values) > 1]
        names = [name for name in names if name not in ("seed", *beyond)]
        names.sort(key=list(self.rows[0]).index)

        def distinct(columns: list[str]) -> int:
            return len({tuple(row.get(name) for name in [*beyond, *columns]) for row in self.rows})

        for name in names[::-1]:
            rest = [other for other in names if other != name]
            if distinct(rest) == distinct(names):
                names = rest
        return names

    def with_baseline(self, baseline: str) -> Results:
        """A copy whose summary and figures subtract `baseline` in their paired differences.

        It is a loss or model of `run` or `learn`, an objective of `memory`, or a method of `ppo`.
        """
        return replace(self, baseline=find_baseline(self.command, self.rows, baseline))

    def summary(self) -> Summary:
        """What the command prints: a `table`, `remarks`, and any `further` summaries."""
        return import_module(f"vemodels.experiments.summaries.{self.command}").summarise(self)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write results.csv, settings.json, details.json if there are any, and the figures."""
        folder = check_path(folder, "folder")
        check_folder(folder, self.command)
        earlier = _header(folder / "settings.json").get("figures", [])
        folder.mkdir(parents=True, exist_ok=True)
        header = {"format_version": FORMAT_VERSION, "command": self.command}
        # A CSV file cannot tell the label "007" from the number 7.
        texts = {name for row in self.rows for name, value in row.items() if type(value) is str}
        described = header | {
            "rows": len(self.rows),
            "settings": self.settings,
            "text_columns": sorted(texts - self.settings.keys()),
            "packages": self.packages,
            "figures": earlier,
        }
        # This file comes first, since it shows that the others are ours.
        write_text(folder / "settings.json", json.dumps(described, indent=1) + "\n")
        write_text(folder / "results.csv", to_csv(self.rows))
        if any(self.details):
            write_text(folder / "details.json", json.dumps(header | {"details": self.details}))
        else:
            (folder / "details.json").unlink(missing_ok=True)
        # A figure left by an earlier grid would be mistaken for one of these rows.
        for path in [*folder.glob("*.png"), *folder.glob("*.pdf")]:
            if path.name in earlier or path.stem in FIGURES.get(self.command, "").split():
                path.unlink()
        described["figures"] = [path.name for path in self.plot(folder)]
        write_text(folder / "settings.json", json.dumps(described, indent=1) + "\n")

    def plot(self, folder: str | PathLike[str], **choices: Any) -> list[Path]:
        """Draw the command's figures into `folder`, as PNG and PDF. `figures` has the choices."""
        if self.command not in FIGURES:
            return []
        from vemodels.experiments.figures import style

        check_figures(folder := check_path(folder, "folder"), self.command)
        folder.mkdir(parents=True, exist_ok=True)
        with style.plot_style():
            figures = self.figures(**choices)
            return [path for name, f in figures.items() for path in style.save(f, folder, name)]

    def figures(
        self, *, titles: bool = True, rename: Mapping[str, str] | None = None, points: bool = False
    ) -> dict[str, Figure]:
        """The command's figures by name, to change and save as you wish.

        Args:
            titles: whether to draw titles. Those that tell several panels apart are always drawn.
            rename: new names for series, panels or axes, such as `{"ve": "ours"}`.
            points: whether to show each seed as a point, or as a thin line among curves. Two or
                three seeds are always shown.
        """
        if self.command not in FIGURES:
            return {}
        from vemodels.experiments.figures import style

        check_type("rename", rename, Mapping | None, 'a dict, such as {"ve": "ours"}')
        module = import_module(f"vemodels.experiments.figures.{self.command}")
        with style.plot_style():
            figures = module.draw(replace(self, points=points or self.points))
            if rename:
                style.rename(figures.values(), rename)
            return {name: style.complete(figure, titles) for name, figure in figures.items()}

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Results:
        """Read a folder that `save` or `--out` wrote."""
        folder = check_path(folder, "folder")
        if not all((folder / name).is_file() for name in ("settings.json", "results.csv")):
            raise InputError(
                f"{folder} has no results.csv and settings.json. Give a folder that --out wrote; "
                "if that run was cut short, run it again to finish it."
            )
        try:
            stored = _read_json(folder / "settings.json")
            settings = {
                name: [tuple(value) if isinstance(value, list) else value for value in values]
                for name, values in stored["settings"].items()
            }
            rows = _read_rows(folder / "results.csv", settings, stored.get("text_columns", []))
            renamed = FIRST_NAMES.get(stored["command"], {})
            settings, *rows = ({renamed.get(k, k): d[k] for k in d} for d in (settings, *rows))
            details: list[dict[str, Any]] = [{} for _ in rows]
            if (folder / "details.json").exists():
                details = _read_json(folder / "details.json")["details"]
            if lost := stored.get("rows", len(details)) - len(rows):
                change = f"lost {lost:,}" if lost > 0 else f"gained {-lost:,}"
                raise ValueError(f"results.csv has {change} rows, and now has {len(rows):,}")
            if not rows or len(details) != len(rows):
                raise ValueError("results.csv is empty, or does not match details.json")
            return cls(stored["command"], rows, details, settings, stored["packages"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
            raise InputError(
                f"The results in {folder} are damaged or were edited ({error}). Run the command "
                "that wrote them again: it rebuilds them from the stored cells."
            ) from error


def subset(results: Results, kept: Collection[int], without: Collection[str]) -> Results:
    """The rows at the positions `kept`, among which the settings `without` no longer count."""
    rows, details = [results.rows[i] for i in kept], [results.details[i] for i in kept]
    settings = {name: taken for name, taken in results.settings.items() if name not in without}
    return replace(results, rows=rows, details=details, settings=settings)


def values_taken(rows: Collection[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list]:
    return {name: list(dict.fromkeys(row[name] for row in rows)) for name in names}


def learner_names(rows: list[dict[str, Any]]) -> list[str]:
    """Name each row by its loss or, if there are several models, by its model and any loss."""
    losses: dict[str, set[str]] = {}
    for row in filter(lambda row: row.get("model"), rows):
        losses.setdefault(row["model"], set()).add(row["loss"])

    def name(model: str | None, loss: str) -> str:
        if not model or len(losses) == 1:
            return loss
        return model if len(losses[model]) == 1 else f"{model} ({loss})"

    return [name(row.get("model"), row["loss"]) for row in rows]


def find_baseline(command: str, rows: list[dict[str, Any]], wanted: str) -> str:
    """The summary's name for `wanted`, which may also be the loss of one model among several."""
    check_type("baseline", wanted, str, 'a name, such as "mle"')
    column = COMPARED.get(command, "")
    values = [row.get(column) for row in rows]
    if not all(values):
        raise InputError(f"`{command}` gives no paired differences here, so leave out baseline.")
    names = learner_names(rows) if column == "loss" else list(map(str, values))
    for spellings in names, values:
        pairs = zip(spellings, names, strict=True)
        if len(found := {name for own, name in pairs if own in (wanted, wanted.lower())}) == 1:
            return found.pop()
    raise unknown("baseline", wanted, dict.fromkeys(names))


def check_folder(folder: Path, command: str) -> None:
    """Refuse a folder that cannot be written, or in which the results would replace other files."""
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give a folder for the results.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write in {nearest}. Choose another folder.")
    earlier = _header(folder / "settings.json")
    if (owner := earlier.get("command", command)) != command:
        raise InputError(f"{folder} holds the results of `{owner}`. Choose another folder.")
    for name in "settings.json", "details.json":
        check_replaceable(folder / name, _header)
    for name in "results.csv", *["changes.csv"] * (command == "improve"):
        check_replaceable(folder / name, lambda _: earlier)
    check_figures(folder, command)


def check_figures(folder: Path, command: str) -> None:
    listed = _header(folder / "settings.json").get("figures", ())  # Version 0.3 left no mark.
    for pattern, suffix in product(FIGURES.get(command, "").split(), (".png", ".pdf")):
        for path in folder.glob(pattern + suffix):
            check_replaceable(path, lambda path: path.name in listed or is_our_figure(path))


def _header(path: Path) -> dict[str, Any]:
    """What one of our JSON files holds. It is empty if the file is missing or is not ours."""
    with suppress(OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        if {"command", "format_version"} <= set(stored := _read_json(path)):
            return stored
    return {}


def _read_json(path: Path) -> dict[str, Any]:
    stored = json.loads(path.read_bytes())
    check_version(path, stored["format_version"], FORMAT_VERSION)
    return stored


def _read_rows(path: Path, settings: dict[str, list], text_columns: list[str]) -> list[dict]:
    # Looking a setting's text up among its known values restores its type: 10 or "full".
    known = {name: {str(protect(v)): v for v in values} for name, values in settings.items()}

    def value(name: str, text: str) -> Any:
        if name in text_columns:
            return unprotect(text) or None
        if text in known.get(name, ()):
            return known[name][text]
        for number in int, float:
            with suppress(ValueError):
                return number(text)
        return {"": None, "true": True, "false": False}.get(text.lower(), unprotect(text))

    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = [line for line in csv.DictReader(file, strict=True) if any(line.values())]
    rows = [{name: value(name, text) for name, text in line.items()} for line in lines]
    if rows and (missing := [name for name in settings if name not in rows[0]]):
        raise ValueError(f"the first line of {path.name} has no column {missing[0]}")
    return rows
