"""Flower starts and supervises the roles. The protocol stays on fedstack's own links."""

import os

# Flower reads these on import, and the processes that it starts inherit them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
