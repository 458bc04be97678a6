"""The `vemodels` command. Heavy imports wait until a command has been parsed."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

import vemodels
from vemodels._support.footprint import OUT_OF_MEMORY, ran_out
from vemodels.errors import InputError, unknown
from vemodels.experiments.commands import COMMANDS, QUESTIONS, TOOLS, find_experiment, find_tool
from vemodels.experiments.sweeps.cell import route_warnings, use_one_thread
from vemodels.experiments.sweeps.compiled_code import keep_compiled_code


def main() -> None:
    use_one_thread()
    keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII locale has no ± to print.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status: 1 for a failure, 2 for bad input."""
    try:
        with warnings.catch_warnings():
            route_warnings("default", lambda note: print(f"Note: {note}", file=sys.stderr))
            status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As after `| head`. Python would complain again on its way out.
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
    print(f"vemodels: {message}", file=sys.stderr)
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    command, *rest = arguments or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"vemodels {vemodels.__version__}" if command == "--version" else _help())
        return 0
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)

    from vemodels.experiments.cli import flags

    if command in TOOLS:
        return flags.parse(find_tool(command), command, rest).execute()
    options, output = flags.parse_experiment(find_experiment(command), command, rest)

    from vemodels.experiments.cli.report import run_and_report

    return run_and_report(command, options, output)


def _help() -> str:
    lines = ["usage: vemodels COMMAND [OPTIONS]"]
    for question, names in QUESTIONS.items():
        lines += ["", question, *(f"  {name:<13}{COMMANDS[name][1]}" for name in names)]
    return "\n".join([*lines, "", "Try `vemodels run four-rooms`, or `vemodels COMMAND --help`."])
