"""Utilities that the other folders share."""
