from . import fits, logs, memories, outputs, pomdps, tasks

__all__ = ["fits", "logs", "memories", "outputs", "pomdps", "tasks"]
