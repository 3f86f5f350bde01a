import pytest

from fedstack.crypto import kernel
from fedstack.crypto.paillier import PrivateKey


@pytest.fixture(scope="session")
def key():
    return PrivateKey.generate(2048)


@pytest.fixture(params=kernel.backends())
def backend(request, monkeypatch):
    """Rings made during the test use each backend that this machine can run."""
    monkeypatch.setattr(kernel, "backend", lambda: request.param)
    return request.param
