"""HTTP/1.1 connections and their pool. Knows nothing of S3."""
