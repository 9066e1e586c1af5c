"""Training learners on a scenario's steps, and computing their metrics."""
