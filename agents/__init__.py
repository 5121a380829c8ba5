"""One TFAgent for each algorithm, and the pure losses that they share."""
