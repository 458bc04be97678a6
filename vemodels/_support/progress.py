"""How long calls report progress, without knowing who displays it."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""A callback that is given the steps done and the largest possible total."""


def silent(done: int, total: int) -> None:
    """The default `Progress`, which shows nothing."""


def annotate(progress: Progress, text: str) -> None:
    """Show `text` beside the bar, if the display has a way to."""
    getattr(progress, "annotate", str)(text)
