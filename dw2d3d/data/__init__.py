"""Data sets: their formats, and the pipelines that make batches of them."""
