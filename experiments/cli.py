"""The `vemodels` command. Its flags come from each command's settings, by way of tyro.

A command's file is imported only once it is chosen.
"""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import MISSING, Field, field, fields, make_dataclass
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import vemodels
from vemodels._support import registry
from vemodels._support.footprint import OUT_OF_MEMORY, ran_out
from vemodels.errors import InputError, modules_behind, unknown
from vemodels.experiments import options
from vemodels.experiments.commands import COMMANDS, COMPARED, EXPERIMENTS, QUESTIONS
from vemodels.experiments.frame import Grid, GridFlags, Tool, tell
from vemodels.experiments.settings import Experiment, alternatives, option, setting_types
from vemodels.experiments.sweeps.cell import keep_compiled_code, route_warnings, use_one_thread

_Flags = dict[str, tuple[Any, Field[Any]]]  # The type and the field of each flag.
_MOST_FLAGS_SHOWN = 10


def main() -> None:
    use_one_thread()
    keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII locale has no ± to print.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status: 1 for a failure, 2 for bad input."""
    name, *rest = arguments or ["--help"]
    try:
        if name in ("-h", "--help", "--version"):
            print(f"vemodels {vemodels.__version__}" if name == "--version" else _help())
            status = 0
        else:
            with warnings.catch_warnings():
                route_warnings("default", lambda note: tell(f"Note: {note}"))
                status = parse(name, rest).run()
        sys.stdout.flush()
        return status
    except BrokenPipeError as error:  # As after `| head`. Python would complain again as it exits.
        if any(module.startswith("vemodels.environments.") for module in modules_behind(error)):
            raise  # The pipe is the task's own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except InputError as error:
        return _refuse(str(error), 2)
    except OSError as error:
        bad_path = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        return _refuse(message, 2 if isinstance(error, bad_path) else 1)
    except (MemoryError, RuntimeError) as error:
        if not ran_out(error):
            raise
        return _refuse(OUT_OF_MEMORY, 2)
    except KeyboardInterrupt:
        return _refuse("Stopped. With --out, the same command resumes from what is stored.", 130)


def _refuse(message: str, status: int) -> int:
    tell(f"vemodels: {message}")
    return status


def _help() -> str:
    lines = ["usage: vemodels COMMAND [OPTIONS]"]
    for question, names in QUESTIONS.items():
        lines += ["", question, *(f"  {name:<13}{COMMANDS[name][1]}" for name in names)]
    return "\n".join([*lines, "", "Try `vemodels run four-rooms`, or `vemodels COMMAND --help`."])


def parse(name: str, arguments: Sequence[str]) -> Tool:
    """The command that a line asks for. The flags of an experiment make a grid of it."""
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    record = registry.load(f"vemodels.experiments.commands.{COMMANDS[name][0]}")
    if name not in EXPERIMENTS:
        return record(**_read(_flags_of(record), record, name, arguments))
    given = _read(_grid_flags(record, name), record, name, arguments)
    of_the_grid = {flag: given.pop(flag) for flag in setting_types(Grid) if flag in given}
    chosen = {flag: value for flag, value in given.items() if value not in (None, ())}
    return Grid(command=name, options=chosen, **of_the_grid)


def _flags_of(record: type[Any]) -> _Flags:
    kinds = setting_types(record)
    return {each.name: (kinds[each.name], each) for each in fields(record)}


def _grid_flags(experiment: type[Experiment], command: str) -> _Flags:
    """The axes first, then seeds and output, then the other settings."""
    own, shared = _flags_of(experiment), _flags_of(GridFlags)
    axes = {name: flag for name, flag in own.items() if flag[1].metadata.get("axis")}
    if own.pop("seed", None):
        seeds = option("The number of seeds to run. The default is 1 to 5.")
        shared = {"seeds": (int | None, seeds), "first_seed": (int, options.first_seed()), **shared}
    if command not in COMPARED:
        del shared["baseline"]
    if not experiment.makes_policy:
        del shared["keep"]
    if experiment.save_help:
        shared["save"] = Path | None, option(experiment.save_help)
    return axes | shared | own


def _read(flags: _Flags, record: type[Any], name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The value of each flag. For a long command, `--help` shows only the usual ones."""
    import tyro

    usual = [each.name for each in fields(record) if each.kw_only is False]
    usual += record.usual_flags.split()
    shown, description = list(dict.fromkeys([*usual, *flags])), inspect.getdoc(record)
    if "--help-all" in arguments:
        arguments = ["--help"]
    elif {"-h", "--help"} & set(arguments) and len(flags) > _MOST_FLAGS_SHOWN:
        shown, arguments = usual, ["--help"]
        description = f"{description} --help-all lists {len(flags) - len(usual)} more flags."
    declared = [_for_tyro(flag, *flags[flag]) for flag in shown]
    form: Any = make_dataclass("Flags", declared, kw_only=True)
    given = vars(tyro.cli(form, prog=f"vemodels {name}", description=description, args=arguments))
    # A switch that was left out is read as off, though its default may depend on the task.
    written = {word.replace("-", "_") for word in arguments}
    for flag, (kind, _) in flags.items():
        if kind == bool | None and not {f"__{flag}", f"__no_{flag}"} & written:
            given[flag] = None
    return given


def _for_tyro(name: str, kind: Any, setting: Field[Any]) -> tuple[str, Any, Any]:
    from tyro import conf

    default, is_positional = setting.default, setting.kw_only is False
    members = tuple(member for member in alternatives(kind) if member is not NoneType)
    metavar: str | None = name.upper() if is_positional else "|".join(map(_metavar, members))
    if setting.metadata.get("axis") and not is_positional:
        kind, default, metavar = tuple[Union[members], ...], (), f"{metavar} ..."  # type: ignore[valid-type] # noqa: UP007
    hint = "" if default in (None, (), MISSING) else f"(default: {default})"
    if members == (bool,):
        kind, default, metavar, hint = bool, bool(default), None, "(default: on)" * bool(default)
    shown = conf.arg(help=setting.metadata["help"], metavar=metavar, help_behavior_hint=hint)
    marks = [conf.Positional] if is_positional else []
    return name, Annotated[kind, shown, *marks], field(default=default)


def _metavar(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if get_origin(kind) is tuple:
        return f"{'|'.join(map(_metavar, alternatives(get_args(kind)[0])))} ..."
    return {int: "N", float: "X", Path: "PATH"}.get(kind, "NAME")
