"""Encryption: scrypt from the passphrase to a key for each copy, and AES-256-GCM for all that it holds."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

COST = 17
"""scrypt's N is 2 to this power."""
MAX_COST = 20
NONCE_SIZE = 12


class Seal:
    def __init__(self, passphrase: bytes, salt: bytes, cost: int) -> None:
        self._cipher = AESGCM(Scrypt(salt=salt, length=32, n=1 << cost, r=8, p=1).derive(passphrase))

    def close(self, data: bytes, place: bytes) -> bytes:
        """The result opens only with the same `place`, so that no object can stand in for another."""
        nonce = os.urandom(NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, data, place)

    def open(self, sealed: bytes, place: bytes) -> bytes | None:
        try:
            return self._cipher.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], place)
        except (InvalidTag, ValueError):
            return None
