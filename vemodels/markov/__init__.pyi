from .gains import Gain
from .memory_search import LearnedMemory, learn_memory_from_log
from .test import MarkovTest, markov_test

__all__ = ["Gain", "LearnedMemory", "MarkovTest", "learn_memory_from_log", "markov_test"]
