"""Measures, on a local simulation, what each role could infer from what it saw."""
