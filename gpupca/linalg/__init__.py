"""Linear algebra, its precision and its cost, written once against a backend."""
