from . import fits, logs, outputs, pomdps, tasks

__all__ = ["fits", "logs", "outputs", "pomdps", "tasks"]
