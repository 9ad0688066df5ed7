"""What does a `pm.Model` say? Reads one as a spec and a table."""
