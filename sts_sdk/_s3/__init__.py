"""S3 operations by topic. Each builds a request and parses a reply."""
