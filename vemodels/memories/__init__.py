"""Candidate memories. The same object runs over a log, wraps a task, and is saved in a policy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
