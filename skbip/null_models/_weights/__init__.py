"""Row weights that reproduce the observed degrees in expectation."""
