"""`Transitions` as a JSON header and a flat dict of arrays, which is what an archive holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vemodels._support import arrays
from vemodels.data.frames import FrameStore, check_leaf
from vemodels.data.spaces import Spaces, check_image_size, leaves_of
from vemodels.data.transitions import OPTIONAL_COLUMNS, OUTCOMES, Transitions, settled_by

_HEADER = "discount", "labels", "coordinate_names"


def pack_transitions(data: Transitions) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. Each image is stored once, in its own shape and dtype."""
    header = {name: getattr(data, name) for name in _HEADER}
    stored = data._arrays
    if data._frames:
        frames = data._frames.compacted()
        stored |= {f"frames_{number}": each for number, each in enumerate(frames.arrays)}
        stored |= {"frame": frames.before, "next_frame": frames.after}
    else:
        stored |= {"states": data.states, "next_states": data.next_states}
    return header | {"spaces": data.spaces._asdict()}, stored


def unpack_transitions(header: Mapping[str, Any], stored: Mapping[str, np.ndarray]) -> Transitions:
    """What `pack_transitions` gave, checked. The header's lists must have become tuples."""
    spaces = Spaces(**header["spaces"])
    given: dict[str, Any] = {name: stored[name] for name in OUTCOMES}
    given |= {name: stored.get(name) for name in OPTIONAL_COLUMNS}
    frames = _frames(spaces, stored, len(given["rewards"])) if spaces.has_images else None
    given |= {name: frames or stored[name] for name in ("states", "next_states")}
    return Transitions(**given, **settled_by(spaces), **{name: header[name] for name in _HEADER})


def _frames(spaces: Spaces, stored: Mapping[str, np.ndarray], steps: int) -> FrameStore:
    leaves, count = leaves_of(spaces.layout), len(stored["frames_0"])
    check_image_size(leaves)
    named = {f"frames_{number}": leaf for number, leaf in enumerate(leaves)}
    return FrameStore(
        tuple(check_leaf(name, leaf, stored[name], count) for name, leaf in named.items()),
        *(arrays.indices(name, stored[name], (steps,), count) for name in ("frame", "next_frame")),
    )
