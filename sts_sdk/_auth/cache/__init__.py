"""Keeps each identity's credentials fresh, in this process and across a fleet."""
