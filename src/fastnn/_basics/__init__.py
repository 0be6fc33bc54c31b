"""Utilities for the rest of the package: arrays, memory maps, memory limits and threads."""
