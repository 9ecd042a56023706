"""Markov chain samplers of the fixed degree sequence model."""
