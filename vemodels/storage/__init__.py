"""Versioned files, which are written atomically and hold no pickle."""
