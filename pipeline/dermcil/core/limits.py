"""Size limits, above which input is rejected. Each is well above realistic use."""

MAX_PIXELS = 150_000_000
MAX_CLASSES = 500
MAX_WIDTH = 16_384  # values in one vector: the embedding, or one layer
