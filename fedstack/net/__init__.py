"""Typed messages between roles, over mutual TLS. Knows no mathematics."""
