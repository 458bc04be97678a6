"""Logs of transitions: their spaces and episodes, and the states and actions that they cover."""
