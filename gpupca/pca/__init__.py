"""The fit: plan it, solve it directly or by iteration, and choose the components."""
