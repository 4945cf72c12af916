"""Examples as arrays, and the encoding that scales them for a model."""
