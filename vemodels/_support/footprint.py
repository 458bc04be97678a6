"""How much memory each kind of job needs, so that one too large is refused before it starts.

Each figure is bytes at the job's peak, as `benchmarks/limits.py` measures it.
"""

from pathlib import Path

from vemodels.errors import InputError

OUT_OF_MEMORY = "The memory ran out. Lower a size, such as the rank, the width or the transitions."
_ALWAYS_FITS = 100_000_000
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_map(states: int) -> None:
    _check(1_000 * states, f"A map of {states:,} free cells", "Use a smaller map.")


def check_exact_values(states: int) -> None:
    _check(1_200 * states, f"Solving {states:,} states exactly", "Use a smaller task.")


def check_transitions(steps: int, coordinates: int) -> None:
    """`coordinates` is 1 for a table. Collecting and fitting each hold a second copy."""
    size = f"{steps:,} transitions" + f" of {coordinates:,} coordinates" * (coordinates > 1)
    _check(steps * (40 + 24 * coordinates), f"Holding {size}", "Collect fewer.")


def check_images(steps: int, frame_bytes: int) -> None:
    """Each frame is held once, and each episode has one more frame than it has steps."""
    what = f"Holding {steps:,} transitions with images"
    _check(int(steps * (60 + 1.1 * frame_bytes)), what, "Collect fewer, or use smaller images.")


def check_replay(steps: int, coordinates: int) -> None:
    what = f"A replay of {steps:,} transitions"
    _check_compiled(steps * (36 + 24 * coordinates), what, "Lower the replay size.")


def check_factors(rank: int, pairs: int) -> None:
    what = f"Rank {rank:,} with {pairs:,} state-action pairs"
    _check_compiled(72 * rank * pairs, what, "Lower the rank, or use rank full.")


def check_basis(size: int, pairs: int) -> None:
    _check_compiled(24 * size * pairs, f"A basis of {size:,} functions", "Lower the basis size.")


def check_dense_pomdp(entries: int) -> None:
    _check_compiled(48 * entries, f"A dense POMDP of {entries:,} entries", "Use a smaller task.")


def check_network(weights: int, activations: int) -> None:
    """`activations` counts a whole minibatch's. Adam keeps two more copies of the weights."""
    what = f"Training a network of {weights:,} weights"
    _check_compiled(32 * weights + 16 * activations, what, "Lower its width or its batch size.")


def ran_out(error: Exception) -> bool:
    """Whether `error` means that memory ran out, in a job that passed the estimates above."""
    is_from_jax = type(error).__module__.startswith("jax")  # A task's gRPC has the same status.
    return isinstance(error, MemoryError) or (is_from_jax and "RESOURCE_EXHAUSTED" in str(error))


def _check(needed: int, what: str, advice: str, on_device: bool = False) -> None:
    if needed > _ALWAYS_FITS and needed > (free := _free_on_device() if on_device else _free()):
        memory = "the accelerator's memory" if on_device else "memory"
        sizes = f"{needed / 1e9:,.1f} GB of {memory}, and {free / 1e9:,.1f} GB is free"
        raise InputError(f"{what} needs about {sizes}. {advice}")


def _check_compiled(needed: int, what: str, advice: str) -> None:
    """Check arrays that compiled code holds, which must also fit on any accelerator."""
    _check(needed, what, advice)
    _check(needed, what, advice, on_device=True)


def _free_on_device() -> float:
    import jax

    memory = jax.local_devices()[0].memory_stats() or {}  # A CPU reports nothing.
    return memory.get("bytes_limit", float("inf")) - memory.get("bytes_in_use", 0)


def _free() -> int:
    import psutil

    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    if psutil.LINUX and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(cap - used.vms)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(text) - used.rss)
    return max(min(room), 0)
