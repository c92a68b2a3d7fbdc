"""The full recipes on a GPU, through the real trainer and loader."""
