"""Readers that turn published data sets and users' data into manifests."""
