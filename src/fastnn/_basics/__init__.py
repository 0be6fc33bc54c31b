"""Plumbing for every floor above: arrays, mapped files, memory and threads."""
