from dataclasses import dataclass

import msgspec
import numpy as np
import pytest
from msgspec.msgpack import Ext

from fedstack.net.messages import Array, Message, decode, encode


@dataclass
class Part:
    name: str
    values: Array | None


class Parts(Message):
    type: bytes
    count: int
    parts: list[Part]


class Block(Message):
    values: Array


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">i4", "f2", "f8", "c16"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (2, 3, 4)])
def test_arrays_arrive_equal_writable_and_aligned(dtype, shape):
    values = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype).T
    received = decode(encode(Block(values)), Block).values
    assert np.array_equal(received, values)
    assert received.dtype == values.dtype.newbyteorder("=")
    assert received.flags.writeable and received.flags.aligned and received.flags.c_contiguous


def test_dataclasses_numpy_scalars_and_strided_arrays():
    message = Parts(b"\0", np.int64(2), [Part("a", np.arange(6)[::2]), Part("b", None)])
    received = decode(encode(message), Parts)
    assert (received.type, received.count, received.parts[1]) == (b"\0", 2, Part("b", None))
    assert received.parts[0].values.tolist() == [0, 2, 4]


@pytest.mark.parametrize("values", [np.array([{}]), np.array(["a"]), np.zeros(1, "M8[s]"), print])
def test_only_numbers_can_be_sent(values):
    with pytest.raises(TypeError, match="message"):
        encode(Block(values))


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"values": ["O8", [1], Ext(0, bytes(8))]}, id="objects"),
        pytest.param({"values": ["f8", [2], Ext(0, bytes(8))]}, id="too few bytes"),
        pytest.param({"values": ["f8", [-1], Ext(0, bytes(8))]}, id="negative side"),
        pytest.param({"values": ["f8", [0, 2**63], Ext(0, b"")]}, id="huge side"),
        pytest.param({"values": ["f8", [1.0], Ext(0, bytes(8))]}, id="fractional side"),
        pytest.param({"values": ["b1", [1], Ext(0, b"\2")]}, id="boolean of 2"),
        pytest.param({"values": 3}, id="no array"),
        pytest.param({}, id="missing field"),
        pytest.param({"values": ["u1", [], Ext(0, b"\0")], "more": 1}, id="unknown field"),
        pytest.param({"values": ["u1", [], Ext(0, b"\0")], "_": "Parts"}, id="another kind"),
    ],
)
def test_a_malformed_message_is_refused(fields):
    with pytest.raises(ValueError):
        decode(msgspec.msgpack.encode({"_": "Block"} | fields), Block)
