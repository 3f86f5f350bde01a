"""Inverts shared matrices, by showing them to the aggregator."""

import numpy as np

from fedstack.arrays import Floats, Integers
from fedstack.crypto.randomness import Stream, new_seed
from fedstack.secure.shares.engine import Shares
from fedstack.secure.shares.orders import Inverse, KeptMask


def invert(shares: Shares, matrices: Integers, bits: int, result_bits: int) -> Integers:
    """The inverses of a stack of positive definite matrices, each with `bits` binary places.

    The aggregator sees the matrices, and no bank does. So each bank must first whiten its own
    block and turn it by `secret_rotation`, which leaves only canonical correlations to be seen.
    """
    mask = shares.dealt.order(KeptMask(matrices.shape))
    masked = shares.reveal(matrices + mask, None, "masked Gram matrix for the aggregator")
    return shares.dealt.order(Inverse(masked, bits, result_bits))()


def secret_rotation(size: int) -> Floats:
    """Uniform among the orthogonal matrices."""
    uniform = (Stream(new_seed()).words((2, size, size)) >> np.uint64(11)) / 2.0**53
    normal = np.sqrt(-2 * np.log1p(-uniform[0])) * np.cos(2 * np.pi * uniform[1])
    q, r = np.linalg.qr(normal)
    return q * np.sign(np.diag(r))
