"""Code that all learners share: the interface, running sums and the training loop."""
