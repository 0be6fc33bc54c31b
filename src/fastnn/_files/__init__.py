"""Model files: the stored state of pickling, as JSON and arrays in a checksummed archive."""
