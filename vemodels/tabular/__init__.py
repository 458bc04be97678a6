"""Finite MDPs and POMDPs, and the Bellman operators on them."""
