"""The flags of every command that reads a log."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vemodels.errors import InputError
from vemodels.experiments.experiment import option

if TYPE_CHECKING:
    from vemodels.environments.readers.logs.steps import Log

LOG_HELP = "A log: CSV, Parquet, .npz, a D4RL file or a Minari folder."
IN_SAMPLE = (
    "These values are in-sample: they come from the data that made the plan, so they overstate "
    "what it earns. `vemodels improve LOG` scores a policy on held-out episodes."
)


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """A command's settings inherit these."""

    columns: tuple[str, ...] = option(
        (),
        "Your log's own names, each as ROLE=NAME, such as state=stock,backlog reward=profit. The "
        "roles are state, action, reward, next_state, terminated, truncated, done, episode, step.",
    )
    states: Literal["labels", "vectors"] | None = option(
        None, "What the log's states are. By default the columns decide, and the summary says how."
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "The log's decimal mark, where its numbers leave that in doubt."
    )

    def open_log(self, path: str | PathLike[str], discount: float) -> Log:
        """Its `data` are the transitions, and `describe()` says which column took which role."""
        from vemodels.environments.readers.logs.reading import open_log

        named: dict[str, str] = {}
        for pair in self.columns:
            role, equals, names = pair.partition("=")
            role = role.strip().lower().replace("-", "_")
            if not equals or role in named:
                raise InputError(
                    f"--columns takes each role once, as ROLE=NAME, and not {pair!r}. For several "
                    "columns, write state=stock,backlog."
                )
            named[role] = names
        return open_log(
            path, discount=discount, decimal=self.decimal, columns=named, states=self.states
        )


def check_writable(
    flag: str, path: Path | None, source: Path, what: str, *, made: Path | None = None
) -> None:
    """Refuse, before any work, a file that cannot be written or is the command's own `source`.

    Args:
        what: the source's kind, such as "log".
        made: a folder that will exist by then.
    """
    if path and (path.is_dir() or not (path.parent.is_dir() or path.parent == made)):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if not (path and path.exists() and source.exists()):
        return
    if path.samefile(source) or source.resolve() in path.resolve().parents:
        raise InputError(f"{flag} would overwrite the {what} {source}. Name another file.")
