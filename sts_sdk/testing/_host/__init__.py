"""What the sandbox needs of this machine: programs, folders, ports, certificates and processes."""
