"""The benchmark of the time to a fixed validation error."""
