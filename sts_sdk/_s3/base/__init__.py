"""What every operation builds on: the `Target`, checks of names, options, headers, ranges and pages."""
