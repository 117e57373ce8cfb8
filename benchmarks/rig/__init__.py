"""What measures it: servers, workers, meters and the report."""
