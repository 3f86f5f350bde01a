import numpy as np
import pytest

from fedstack.crypto.randomness import Stream, new_seed


def test_known_vector():
    """AES-256 of a zero block under a zero key."""
    assert Stream(bytes(32)).bytes(16).hex() == "dc95c078a2408989ad48a21492842087"


def test_the_stream_does_not_depend_on_how_it_is_cut():
    seed = new_seed()
    stream = Stream(seed)
    parts = [stream.bytes(3), stream.words((3, 7001)), stream.words(0), stream.words(())]
    data = b"".join([parts[0], *(part.tobytes() for part in parts[1:]), stream.bytes(5)])
    assert data == Stream(seed).bytes(3 + 8 * 21004 + 5)


def test_words_are_an_ordinary_array():
    words = Stream(new_seed()).words((2, 3))
    assert (words.shape, words.dtype) == ((2, 3), np.uint64)
    assert words.flags.writeable and words.flags.aligned


def test_seeds_are_fresh():
    assert Stream(new_seed()).bytes(16) != Stream(new_seed()).bytes(16)


def test_a_short_seed_is_refused():
    with pytest.raises(ValueError, match="32 bytes"):
        Stream(bytes(16))
