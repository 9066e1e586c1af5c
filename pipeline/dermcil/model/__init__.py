"""The model file: training, merging and prediction."""
