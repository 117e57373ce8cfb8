"""The proxy that breaks requests on demand, and its rules."""
