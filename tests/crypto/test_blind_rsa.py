import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

from fedstack.crypto import blind_rsa
from fedstack.crypto.blind_rsa import Blinding, Signer
from fedstack.errors import FedstackError, ProtocolError

IDS = [b"", "Zoë".encode(), bytes(300), *(b"customer %d" % i for i in range(8))]
PSS = padding.PSS(padding.MGF1(hashes.SHA384()), salt_length=0)


@pytest.fixture(scope="module")
def signer():
    return Signer.generate(2048)


def der(key):
    return key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def check_against_cryptography(bits):
    key = rsa.generate_private_key(65537, bits)
    signer = Signer(key)
    blinding = Blinding(signer.public_bytes, IDS)
    assert signer.bits == blinding.bits == bits
    signed = signer.sign_blinded(blinding.blinded)
    for message, number in zip(IDS, blinding._signatures(signed), strict=True):
        signature = number.to_bytes(bits // 8)
        key.public_key().verify(signature, message, PSS, hashes.SHA384())
        assert signature == key.sign(message, PSS, hashes.SHA384())
    tags = blinding.tags(signed)
    assert tags == signer.tags(IDS)
    assert len(set(tags)) == len(IDS)
    assert {len(tag) for tag in tags} == {16}


def test_signatures_match_cryptography_across_batches(backend, monkeypatch):
    monkeypatch.setattr(blind_rsa, "_BATCH", 5)
    check_against_cryptography(2048)


@pytest.mark.parametrize("bits", [3072, 4096])
def test_larger_keys(bits):
    check_against_cryptography(bits)


def test_every_id_has_a_factor_of_its_own(signer, monkeypatch):
    monkeypatch.setattr(blind_rsa, "_BATCH", 2)
    data = b"".join(Blinding(signer.public_bytes, [b"same"] * 5).blinded for _ in range(2))
    assert len({data[at : at + 256] for at in range(0, len(data), 256)}) == 10


def test_no_ids(signer):
    blinding = Blinding(signer.public_bytes, [])
    assert blinding.tags(signer.sign_blinded(blinding.blinded)) == signer.tags([]) == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda signed: signed[:-256], "in number"),
        (lambda signed: signed[256:] + signed[:256], "not valid"),
        (lambda signed: bytes(256) + signed[256:], "not valid"),
        (lambda signed: b"\xff" * 256 + signed[256:], "beyond the modulus"),
    ],
)
def test_a_bad_answer_is_refused(signer, spoil, message):
    blinding = Blinding(signer.public_bytes, IDS)
    with pytest.raises(ProtocolError, match=message):
        blinding.tags(spoil(signer.sign_blinded(blinding.blinded)))


@pytest.mark.parametrize("blinded", [bytes(255), b"\xff" * 256])
def test_a_bad_request_is_refused(signer, blinded):
    with pytest.raises(ProtocolError):
        signer.sign_blinded(blinded)


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"not a key",
        lambda: der(ed25519.Ed25519PrivateKey.generate().public_key()),
        lambda: der(rsa.RSAPublicNumbers(65537, 2**1023 + 1).public_key()),
        lambda: der(rsa.RSAPublicNumbers(3, 2**2047 + 1).public_key()),
        lambda: der(rsa.RSAPublicNumbers(65537, 2**2048 - 1).public_key()),
    ],
    ids=["garbage", "not RSA", "short", "exponent", "small factors"],
)
def test_a_bad_key_is_refused(make):
    with pytest.raises(ProtocolError):
        Blinding(make(), IDS * 5)


def test_a_faulty_signature_is_withheld(signer, monkeypatch):
    monkeypatch.setattr(signer, "_q_inverse", signer._q_inverse + 1)
    with pytest.raises(FedstackError, match="came out wrong"):
        signer.sign_blinded(Blinding(signer.public_bytes, IDS).blinded)


def test_a_short_key_is_not_made():
    with pytest.raises(ValueError, match="1024"):
        Signer.generate(1024)
