"""Low rank plus sparse corruption."""
