"""Paillier, blind RSA and the arithmetic under them. Knows no network."""
