"""What a log's file leaves open, and what would settle it."""

from typing import Any, NamedTuple, Self

from vemodels.errors import InputError


class Rival(NamedTuple):
    """Another reading of a log, of which its data shows signs."""

    question: str  # It names those signs, and the option that gives this reading.
    data: Any = None  # Its `Transitions`, if they can be compared with the usual ones.


class Doubts(NamedTuple):
    """What a log's file leaves open. The reader finds it, and whatever would plan must settle it.

    A confounder is a left-out column that predicts both the action and the outcome.
    """

    rivals: tuple[Rival, ...] = ()
    confounders: tuple[tuple[str, str], ...] = ()  # Each one's name, and what to do about it.

    def inherited(self) -> Self:
        """The doubts about a part of the log, or about other states for its steps."""
        return self._replace(rivals=tuple(Rival(rival.question) for rival in self.rivals))

    def in_words(self) -> list[str]:
        return [*(rival.question for rival in self.rivals), *dict(self.confounders).values()]

    def refuse(self) -> None:
        """Stop if there are any. A model cannot decline to recommend, as `improve` can."""
        if self.rivals:
            raise InputError(
                "The log can be read in more than one way, and the answer depends on which. "
                f"{' '.join(rival.question for rival in self.rivals)} Otherwise, give --as-written."
            )
        if self.confounders:
            raise InputError(" ".join(self.in_words()))
