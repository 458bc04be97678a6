"""The parts from which every network here is built and trained."""
