from .kinds import CandidateMemory, Frames, LastAction
from .wrapper import MemoryWrapper, remember

__all__ = ["CandidateMemory", "Frames", "LastAction", "MemoryWrapper", "remember"]
