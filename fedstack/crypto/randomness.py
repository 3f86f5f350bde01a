"""Secret randomness: the operating system, or a cipher keyed from it."""

import math
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

SEED_BYTES = 32
_ZEROS = memoryview(bytes(1 << 16))  # Stays in the cache, however much is drawn.


def new_seed() -> bytes:
    return os.urandom(SEED_BYTES)


class Stream:
    """The AES-256-CTR key stream of a seed. It is the same on every machine, however it is cut."""

    def __init__(self, seed: bytes) -> None:
        if len(seed) != SEED_BYTES:
            raise ValueError(f"a seed has {SEED_BYTES} bytes, not {len(seed)}")
        self._cipher = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()

    def words(self, shape: int | tuple[int, ...]) -> NDArray[np.uint64]:
        """Uniform 64-bit words, in a new writable array."""
        size = 8 * (math.prod(shape) if isinstance(shape, tuple) else shape)
        # update_into asks for a block of room beyond what it writes.
        buffer = np.empty(size + 16, np.uint8)
        for start in range(0, size, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: size - start], buffer.data[start:])
        return buffer[:size].view("<u8").reshape(shape)

    def bytes(self, n: int) -> bytes:
        return self._cipher.update(bytes(n))
