"""Vertical federated learning: banks train one stacked model without pooling their data."""

from fedstack.api import Run, audit_job, compare, predict, simulate, simulate_frames
from fedstack.errors import FedstackError, InputError

__all__ = [
    "FedstackError",
    "InputError",
    "Run",
    "audit_job",
    "compare",
    "predict",
    "simulate",
    "simulate_frames",
]
