"""Using a trained detector: `Predictor`, `predict` and `export`."""
