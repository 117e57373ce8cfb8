"""Uploads, downloads and copies that take many requests."""
