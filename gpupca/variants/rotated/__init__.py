"""Rotating components to a simple structure."""
