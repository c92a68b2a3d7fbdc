"""Looking a data set over for what would give a low AP, before training does."""
