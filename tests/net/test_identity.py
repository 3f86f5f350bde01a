from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from fedstack.errors import InputError
from fedstack.net.identity import Identity, check_certificates, fingerprint

LEAD, BANK = Identity.generate("lead"), Identity.generate("bank_b")


def dated(start, end):
    now = datetime.now(UTC)
    identity = Identity._generate("bank_b", now + timedelta(start), now + timedelta(end))
    return identity.certificate_pem


def reissued(key_pem, *, ca):
    """Bank B's certificate, made again with another key or as an authority."""
    old = x509.load_pem_x509_certificate(BANK.certificate_pem)
    key = serialization.load_pem_private_key(key_pem, None)
    names = old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return (
        x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), 1)
        .not_valid_before(old.not_valid_before_utc)
        .not_valid_after(old.not_valid_after_utc)
        .add_extension(x509.BasicConstraints(ca, None), critical=True)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


BAD_CERTIFICATES = {
    "not a readable PEM": b"",
    "expired on": dated(-2, -1),
    "not valid until": dated(1, 2),
    "made for the role 'aggregator'": Identity.generate("aggregator").certificate_pem,
    "one certificate, not 2": BANK.certificate_pem + LEAD.certificate_pem,
    "can sign other certificates": reissued(BANK.key_pem, ca=True),
    "have the same key": reissued(LEAD.key_pem, ca=False),
}


@pytest.mark.parametrize("problem", BAD_CERTIFICATES)
def test_a_bad_certificate_is_refused(problem):
    pins = {"lead": LEAD.certificate_pem, "bank_b": BAD_CERTIFICATES[problem]}
    with pytest.raises(InputError, match=f"bank_b.* {problem}"):
        check_certificates("lead", LEAD, pins)


def test_a_role_must_hold_the_certificate_that_the_job_pins_for_it():
    with pytest.raises(InputError, match=fingerprint(LEAD.certificate_pem)):
        check_certificates("lead", Identity.generate("lead"), {"lead": LEAD.certificate_pem})


def test_a_key_must_fit_its_certificate():
    with pytest.raises(InputError, match="does not fit the certificate of lead"):
        Identity(BANK.key_pem, LEAD.certificate_pem)
    with pytest.raises(InputError, match="not an unencrypted PEM private key"):
        Identity(b"junk", LEAD.certificate_pem)


@pytest.mark.parametrize("role", ["", "Bank", "1st", "a-b", "a\n", "a" * 33])
def test_a_bad_role_name_is_refused(role):
    with pytest.raises(InputError, match="cannot name a role"):
        Identity.generate(role)


def test_the_key_stays_out_of_logs():
    assert "PRIVATE" not in repr(LEAD)
