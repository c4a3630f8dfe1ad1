"""Histogram trees: binning, counting, splitting, partitioning, growing and predicting."""
