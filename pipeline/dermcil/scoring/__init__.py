"""Testing of a model file on labelled images: metrics and plots."""
