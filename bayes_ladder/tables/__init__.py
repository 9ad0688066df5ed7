"""Read tables, code their labels, and reduce them where they live."""
