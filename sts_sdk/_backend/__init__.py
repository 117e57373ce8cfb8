"""What a web backend needs on top of a client, free of any framework."""
