"""Starting, setting up and resetting each kind of store."""
