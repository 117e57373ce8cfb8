"""Running a transfer's requests in parallel, and finding how many to run at once."""
