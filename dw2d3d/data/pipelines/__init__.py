"""From frames to padded batches."""
