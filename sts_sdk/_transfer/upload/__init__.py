"""Uploads of any size: from memory, files and streams, or from a device with a ticket."""
