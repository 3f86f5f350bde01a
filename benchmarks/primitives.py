"""The CPU time of each cryptographic primitive, summed over all threads, with tables built."""

import secrets
import time
from collections.abc import Callable

import numpy as np

from fedstack.crypto.blind_rsa import Blinding, Signer
from fedstack.crypto.paillier import PrivateKey


def microseconds(work: Callable[[], object], count: int) -> float:
    """The best of three runs, for each of the `count` items of one run."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times) / count * 1e6


def measure(bits: int, count: int) -> dict[str, float]:
    key, signer = PrivateKey.generate(bits), Signer.generate(bits)
    public, ring = key.public, key.public.ring
    plaintexts = [secrets.randbits(bits - 1) for _ in range(count)]
    left, right = public.encrypt(plaintexts), key.encrypt(plaintexts)
    ciphertexts = ring.integers(left)
    rows, bounds = np.tile(np.arange(count), 16), np.array([0, 16 * count])
    blinded = Blinding(signer.public_bytes, [b"%d" % i for i in range(count)]).blinded
    few = plaintexts[:16]
    return {
        "encrypt, public key": microseconds(lambda: public.encrypt(plaintexts), count),
        "encrypt, key's owner": microseconds(lambda: key.encrypt(plaintexts), count),
        "decrypt": microseconds(lambda: key.decrypt(ciphertexts), count),
        "add, in pairs": microseconds(lambda: ring.multiply(left, right), count),
        "add, in a sum": microseconds(lambda: ring.products(left, rows, bounds), len(rows)),
        "RSA sign": microseconds(lambda: signer.sign_blinded(blinded), count),
        "phe encrypt": microseconds(lambda: [public.phe.raw_encrypt(x) for x in few], len(few)),
    }
