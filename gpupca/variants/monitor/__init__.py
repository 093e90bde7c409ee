"""Control statistics, their limits, and drift."""
