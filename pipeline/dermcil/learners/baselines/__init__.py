"""Baselines from the continual learning literature, and non-incremental references."""
