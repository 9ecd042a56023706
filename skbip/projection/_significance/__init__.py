"""The hypothesis tests of all pairs of rows, and their multiple-testing correction."""
