"""The on-disk formats: cache, store and checkpoint."""
