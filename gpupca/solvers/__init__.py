"""The mathematics, written once against a backend."""
