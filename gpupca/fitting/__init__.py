"""Runs each kind of fit: plan it, solve it, and fall back if the plan proves wrong."""
