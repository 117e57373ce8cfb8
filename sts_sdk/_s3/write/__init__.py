"""Writing and deleting objects. `route` decides how each write goes, or refuses it."""
