"""Q-learning: double DQN, which starts in `trainer.py`, and fitted Q-iteration on a log."""
