"""Vertical federated learning: banks train one stacked model without pooling their data."""
