"""The DVC workspace: its creation, its parameters and its stages."""
