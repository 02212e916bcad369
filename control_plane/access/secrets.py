"""Random secrets, and the hashes under which they are stored."""

import secrets
from hashlib import sha256

from sqlalchemy.orm import Session

from control_plane.access.tables import SharedSecret


def generate_secret() -> str:
    """Return 192 random bits in hexadecimal."""
    return secrets.token_hex(24)


def hash_secret(secret: str) -> str:
    """Return the SHA-256 digest of `secret` in hexadecimal."""
    # A high-entropy secret cannot be brute-forced, so a fast hash is sufficient.
    return sha256(secret.encode(errors="replace")).hexdigest()


def get_or_create_secret(session: Session, name: str) -> str:
    """Return the secret `name` that all replicas share, and generate it on first use."""
    secret = session.get(SharedSecret, name)
    if secret is None:
        session.add(secret := SharedSecret(name=name, value=generate_secret()))
    return secret.value
