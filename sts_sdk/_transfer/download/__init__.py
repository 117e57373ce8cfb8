"""Downloads in parallel ranges: to a file, or ahead of a reader."""
