"""A part is a model, a loss, a basis or a planner that a command finds by its name.

Each kind has a `catalog.py` in its own folder. Nothing is imported until a part is chosen.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

ModelKind = Literal["tabular", "neural", "latent", "none", "own"]
"""A user's own model is "own". It may be given any part that a neural or latent model takes."""


@dataclass(frozen=True)
class Part:
    """What a command needs to use a part. `NAME,key=value` sets one key, and changes no other.

    Attributes:
        home: the function or class, as `module:object`. Its keys are its keyword arguments.
        models: the kinds of model that it serves, or the kind of model that it is.
        settings: a record, as `module:object`, whose fields are the keys instead. The part is
            given it as `settings`.
        defaults: a function of the keys given, the protocol and the `Task` (or None). It returns
            values for the other keys.
        flags: the keys that are also flags and columns of a command, and their names there.
        implies: defaults for the command's other settings.
    """

    home: str
    models: tuple[ModelKind, ...] = ("tabular", "neural")
    settings: str | None = None
    defaults: Callable[[Mapping[str, Any], str, Any], Mapping[str, Any]] = lambda *_: {}
    flags: Mapping[str, str] = field(default_factory=dict)
    implies: Mapping[str, Any] = field(default_factory=dict)
