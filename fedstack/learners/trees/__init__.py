"""Gradient-boosted trees over banded columns."""
