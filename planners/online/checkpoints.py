"""The checkpoint of online learning: the latest fit, and beside it a journal of every real step."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from vemodels.data.spaces import Spaces
from vemodels.data.transitions import Transitions
from vemodels.errors import CheckpointError, InputError
from vemodels.storage import archive
from vemodels.storage.files import replacing
from vemodels.storage.journal import Journal

_KIND, _VERSION = "online learning checkpoint", 2


class Checkpoint(NamedTuple):
    """The latest fit and its policy, the real steps behind them, and each round's last policy.

    `total` is the steps that its run was to take, or 0 if the file is too old to say.
    """

    step: int = -1
    model: Any = None
    agent: Any = None
    agents: tuple[Any, ...] = ()
    total: int = 0
    cpu_seconds: float = 0.0

    def for_rounds(self, ends: list[int]) -> Self:
        """Where a run whose rounds end at these steps begins.

        The fit of a much shorter run has its size and its units from too few steps, and that of a
        longer one has not finished training. Both runs begin again, from the stored steps.
        """
        past = [end for end in ends if end <= self.step]
        if self.total in (0, ends[-1]) and len(past) == len(self.agents) and self.step <= ends[-1]:
            return self
        if not ends[-1] / 2 <= (self.total or self.step) <= ends[-1]:
            return type(self)()
        # Each round that is past gets the latest policy that had seen no later step.
        agents = self.agents or (self.agent,)
        rounds = (max(end * len(agents) // self.step, 1) for end in past)
        return self._replace(agents=tuple(agents[count - 1] for count in rounds))


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """If a file cannot hold the model or the policy, a rerun refits them from the journal."""
    things = {"model": checkpoint.model, "agent": checkpoint.agent}
    things |= {f"round{index}": agent for index, agent in enumerate(checkpoint.agents)}
    counts = {name: getattr(checkpoint, name) for name in ("step", "total", "cpu_seconds")}
    contents = archive.Contents(counts | {"rounds": len(checkpoint.agents)}, {})
    try:
        for name, thing in things.items():
            header, arrays = archive.nest(thing, name)
            contents = archive.Contents(contents.header | header, contents.arrays | arrays)
    except InputError:
        return
    with replacing(path) as file:
        archive.write(file, _KIND, _VERSION, contents)


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.exists():
        return Checkpoint()
    try:
        stored = archive.read(path, f"an {_KIND}", {_KIND: _VERSION}.get)
        model, agent = archive.unnest(stored, "model"), archive.unnest(stored, "agent")
        agents = (archive.unnest(stored, f"round{i}") for i in range(stored.header["rounds"]))
        total, seconds = stored.header.get("total", 0), stored.header.get("cpu_seconds", 0.0)
        return Checkpoint(stored.header["step"], model, agent, tuple(agents), total, seconds)
    except (LookupError, TypeError, ValueError) as error:
        raise CheckpointError(
            f"Cannot resume from {path}: {error} Delete it to refit from the stored steps."
        ) from error


def stored_journal(checkpoint: Path) -> Journal | None:
    if checkpoint.suffix == ".steps":
        raise InputError(f"The steps go in a .steps file beside {checkpoint}. End it in .npz.")
    path = checkpoint.with_suffix(".steps")
    return Journal(path) if path.exists() else None


def journal_for(checkpoint: Path, spaces: Spaces, log: Transitions | None) -> Journal:
    """The journal that lies beside a checkpoint. A new one begins with `log`."""
    if not (path := checkpoint.with_suffix(".steps")).exists():
        Journal.begin(path, spaces, log)
    stored = (journal := Journal(path)).spaces
    if stored != spaces._replace(layout=stored.layout and spaces.layout):  # Some name no layout.
        raise InputError(f"{path} does not hold steps of this task. Choose another checkpoint.")
    return journal
