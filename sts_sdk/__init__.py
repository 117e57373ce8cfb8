"""Async S3 on temporary credentials."""
