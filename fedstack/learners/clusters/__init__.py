"""Segments of customers, on columns that stay with their banks."""
