"""The candidate memories by name. `none`, the observation alone, has no entry."""

from vemodels._support.registry import Part

MEMORIES = {
    "last-action": Part("vemodels.memories.kinds:LastAction"),
    "frames": Part("vemodels.memories.kinds:Frames"),
}
