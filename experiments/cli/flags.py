"""Command-line flags from dataclasses, by way of tyro."""

import inspect
from collections.abc import Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, make_dataclass
from itertools import zip_longest
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import tyro

from vemodels.experiments.experiment import Experiment, alternatives, check_setting, option
from vemodels.experiments.stages import options
from vemodels.experiments.sweeps.grid import check_grid_size

_Record = TypeVar("_Record")
_Flag = tuple[str, Any, Any]
# The mark of a flag that is true or false. tyro reads it with a value, which `_spelled_out` adds.
_SWITCH = tyro.conf.FlagConversionOff


@dataclass(frozen=True, kw_only=True)
class Output:
    out: Path | None = option(
        None,
        "A folder for results.csv, the settings and the figures. Run the same command again to "
        "resume from it.",
    )
    keep: bool = option(
        False,
        "Also save the policy and model of each cell (one combination of settings and seed) in the "
        "--out folder.",
    )
    json: bool = options.json()
    workers: int = option(1, "The number of local processes to run in parallel.")


@dataclass(frozen=True, kw_only=True)
class SavingOutput(Output):
    save: Path | None = None


@dataclass(frozen=True, kw_only=True)
class _Seeding:
    seeds: int | None = option(None, "The number of seeds to run. The default is 1 to 5.")
    first_seed: int = options.first_seed()


def parse(record: type[_Record], command: str, arguments: Sequence[str]) -> _Record:
    """A plain command's record, from its flags."""
    given = _parse(of(record), record, command, arguments)
    for setting in fields(record):  # type: ignore[arg-type]
        check_setting(setting, given[setting.name])
    check_grid_size(given.get("seeds") or 0)
    return record(**given)


def parse_experiment(
    experiment: type[Experiment], command: str, arguments: Sequence[str]
) -> tuple[dict[str, Any], Output]:
    """The options of a grid, and where its results go."""
    given = _parse(experiment_flags(experiment), experiment, command, arguments)
    record = SavingOutput if experiment.save_help else Output
    output = record(**{f.name: given.pop(f.name) for f in fields(record) if f.name in given})
    return {name: value for name, value in given.items() if value not in (None, ())}, output


def of(record: type[Any]) -> dict[str, _Flag]:
    kinds = get_type_hints(record)
    return {f.name: _flag(f.name, kinds[f.name], f) for f in fields(record)}


def experiment_flags(experiment: type[Experiment]) -> dict[str, _Flag]:
    """The axes first, then seeds and output, then the other settings."""
    flags = of(experiment)
    seeding = of(_Seeding) if flags.pop("seed", None) else {}
    axes = {f.name: flags[f.name] for f in fields(experiment) if f.metadata.get("axis")}
    output = {
        name: flag for name, flag in of(Output).items() if name != "keep" or experiment.makes_policy
    }
    if experiment.save_help:
        output["save"] = _flag("save", Path | None, option(None, experiment.save_help))
    return axes | seeding | output | flags


def _flag(name: str, kind: Any, setting: Field[Any]) -> _Flag:
    default, is_positional = setting.default, setting.kw_only is False
    members = tuple(member for member in alternatives(kind) if member is not NoneType)
    metavar = name.upper() if is_positional else "|".join(map(_metavar, members))
    if setting.metadata.get("axis") and not is_positional:
        kind, default, metavar = tuple[Union[members], ...], (), f"{metavar} ..."  # type: ignore[valid-type] # noqa: UP007
    hint = "" if default in (None, (), MISSING) else f"(default: {default})"
    marks = [tyro.conf.Positional] if is_positional else []
    if members == (bool,):
        opposite = f"(or --no-{name.replace('_', '-')})"
        metavar, hint, marks = " ", "" if default is False else opposite, [_SWITCH]
    shown = tyro.conf.arg(help=setting.metadata["help"], metavar=metavar, help_behavior_hint=hint)
    return name, Annotated[kind, shown, *marks], field(default=default)


def _metavar(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if get_origin(kind) is tuple:
        return f"{'|'.join(map(_metavar, alternatives(get_args(kind)[0])))} ..."
    return {int: "N", float: "X", Path: "PATH"}.get(kind, "NAME")


def _parse(
    flags: dict[str, _Flag], record: type[Any], command: str, arguments: Sequence[str]
) -> dict[str, Any]:
    """Each nested record is a box of `--help`."""
    first = [f.name for f in fields(record) if f.kw_only is False]
    first += getattr(record, "usual_flags", "").split() or [n for n in flags if n not in first]
    boxes = [flags[name] for name in first]
    if rest := [flag for name, flag in flags.items() if name not in first]:
        more = make_dataclass("More", rest, kw_only=True, namespace={"__doc__": " "})
        boxes.append(("more", Annotated[more, tyro.conf.OmitArgPrefixes], field()))
    parsed: object = tyro.cli(
        make_dataclass("Flags", boxes, kw_only=True),
        prog=f"vemodels {command}",
        description=inspect.getdoc(record),
        args=_spelled_out(arguments, flags),
    )
    given = vars(parsed)
    return {**vars(given.pop("more")), **given} if rest else given


def _spelled_out(arguments: Sequence[str], flags: dict[str, _Flag]) -> list[str]:
    """The arguments with `--unmix` as `--unmix True`, and `--no-unmix` as `--unmix False`."""
    switches = {name for name, kind, _ in flags.values() if _SWITCH in kind.__metadata__}
    words = []
    for word, following in zip_longest(arguments, arguments[1:]):
        name = word[2:].replace("-", "_") if word.startswith("--") else ""
        if name in switches and following not in ("True", "False", "None"):
            words += [word, "True"]
        elif name.startswith("no_") and name[3:] in switches:
            words += [f"--{word[5:]}", "False"]
        else:
            words.append(word)
    return words
