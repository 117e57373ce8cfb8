"""Work on whole folders: upload, download, sync, move and delete."""
