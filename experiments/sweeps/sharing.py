"""Work that cells share within a process. A cached function must be pure in its arguments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

from vemodels._support import registry
from vemodels.environments import catalog
from vemodels.environments.task import Task

_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: list[Any] = []


def shared(size: int) -> Callable[[_Function], _Function]:
    """Keep a function's last `size` results, until `forget`."""

    def decorate(function: _Function) -> _Function:
        _caches.append(lru_cache(size)(function))
        return cast(_Function, _caches[-1])

    return decorate


def forget() -> None:
    """Clear every cache, since the user's files may have changed."""
    registry.forget_edited()
    for cached in _caches:
        cached.cache_clear()


def task(name: str, discount: float | None) -> Task:
    """The task that `name` stands for. Cells share it, so leave it unchanged."""
    opened = _opened(name)
    if discount not in opened:
        found = catalog.open_named(name, discount)
        opened[discount] = opened[found.discount] = found
    return opened[discount]


@shared(8)
def _opened(name: str) -> dict[float | None, Task]:
    return {}
