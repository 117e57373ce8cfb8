"""Reading and listing objects, and holding each reply against what was asked."""
