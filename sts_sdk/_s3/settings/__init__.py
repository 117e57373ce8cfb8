"""The settings of buckets and objects: documents that are read and replaced whole."""
