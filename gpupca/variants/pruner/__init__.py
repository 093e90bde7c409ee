"""Dropping correlated columns."""
