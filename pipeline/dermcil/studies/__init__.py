"""The studies of Nasir et al., on fine-tuned networks and on frozen features."""
