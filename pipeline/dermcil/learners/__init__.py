"""Class-incremental learners on frozen features: one module per method, one interface."""
