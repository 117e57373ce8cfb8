"""Talking to an identity provider: discovery, OAuth grants, and verifying its tokens."""
