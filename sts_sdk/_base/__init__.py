"""What any layer may use: checked settings and arguments, XML, SigV4, threads and a semaphore."""
