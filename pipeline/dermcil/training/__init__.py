"""The hierarchical transformer of Nasir et al.: pretraining, fine-tuning and attention maps."""
