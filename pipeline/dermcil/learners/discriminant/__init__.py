"""The classifier `default`: a self-tuning linear discriminant."""
