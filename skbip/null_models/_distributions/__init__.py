"""Probability mass functions and tail sums of co-occurrence counts."""
