import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables that docs/development.md lists."""
    if not os.environ.get("FEDSTACK_DATA"):
        pytest.skip("FEDSTACK_DATA does not name a folder of public data")
    return Path(os.environ["FEDSTACK_DATA"]).resolve()
