"""The pytest plugin: its fixtures, and what keeps one test from the next."""
