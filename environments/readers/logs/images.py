"""Logs with images: the archive that `write_log` makes, and a user's own arrays of them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vemodels.data.frames import FrameStore, check_leaf
from vemodels.data.packing import pack_transitions, unpack_transitions
from vemodels.data.spaces import check_image_size, leaf_for
from vemodels.data.transitions import Transitions
from vemodels.environments.readers.logs.columns import Column, from_array
from vemodels.environments.readers.logs.source import Source
from vemodels.environments.readers.logs.steps import Log
from vemodels.errors import InputError
from vemodels.storage import archive

KIND, FORMAT_VERSION = "log", 1


def write_archive(data: Transitions, file: BinaryIO) -> None:
    archive.write(file, KIND, FORMAT_VERSION, archive.Contents(*pack_transitions(data)))


def is_archive(path: Path) -> bool:
    return path.is_file() and archive.kind_in(path) == KIND


def read_archive(path: Path, discount: float) -> Log:
    header, stored = archive.read(path, "a log", {KIND: FORMAT_VERSION}.get)
    try:
        data = unpack_transitions(header | {"discount": discount}, stored)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"it is damaged ({type(error).__name__}: {error}).") from error
    roles: dict[str, tuple[str, ...]] = {
        role: (role,) for role in ("state", "action", "reward", "next_state")
    }
    return Log(data, roles, (), "write_log stored them so", 0)


def assemble_images(source: Source, assemble: Callable[[Source], Log]) -> Log | None:
    """The log of a source whose state holds images, and None for any other.

    `assemble` sees each frame's number in place of the frame, as a vector of one coordinate.
    """
    names = [name for role in ("state", "next_state") for name in source.roles.get(role, ())]
    if source.array is None or len(source.roles["state"]) != 1 or len(names) > 2:
        return None
    if frames := source.stated.get("frames"):
        leaves = source.stated["spaces"].layout
    else:
        first = source.array(names[0])
        leaves = ((leaf := leaf_for((), first.shape[1:], first.dtype.newbyteorder("="))),)
        if leaf.kind != "image" or first.dtype.kind not in "biuf":
            return None
        check_image_size(leaves, "it", "Scale them down.")
        if len(names) == 2:
            frames = FrameStore.of(leaves, first, source.array(names[1]), len(first))
        else:
            rows = np.arange(len(first))
            frames = FrameStore((check_leaf(names[0], leaf, first, len(first)),), rows, rows)
    numbers = dict(zip(names, (frames.before, frames.after), strict=False))

    def column(name: str) -> Column:
        if name not in numbers:
            return source.column(name)
        return from_array(name, numbers[name][:, None].astype(float))

    log = assemble(replace(source, column=column))
    data = log.data
    if data.states.shape[1] != 1:
        raise InputError("a step count cannot be added to images. Leave out the episode length.")
    before, after = (each[:, 0].astype(int) for each in (data.states, data.next_states))
    seen = frames._replace(before=before, after=after)
    described: dict[str, Any] = data._description | {"coordinate_names": None, "columns": ()}
    size = sum(leaf.size for leaf in leaves)
    described["spaces"] = data.spaces._replace(observations=size, layout=leaves)
    steps = seen, data.actions, data.rewards, seen, data.terminated, data.truncated
    data = Transitions(*steps, propensities=data.propensities, **described)
    return log._replace(data=data, state_rule="they are arrays of images")
