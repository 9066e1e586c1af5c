"""Train and test splits, and the sequence of tasks within each."""
