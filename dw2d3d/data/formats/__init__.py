"""One module for each FORMAT of a data set."""
