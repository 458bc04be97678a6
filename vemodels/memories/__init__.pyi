from .kinds import CandidateMemory, Frames, LastAction
from .recall import Recall, remember

__all__ = ["CandidateMemory", "Frames", "LastAction", "Recall", "remember"]
