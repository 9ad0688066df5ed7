"""What does a spec mean on a table? The bound model."""
