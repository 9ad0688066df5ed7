"""What may be spent, by name."""
