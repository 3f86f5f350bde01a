"""Additive shares modulo 2**64, with correlated randomness from the aggregator."""
