"""Encrypts the arguments that may be secrets, so that a journal can be resumed without a prompt.

The key belongs to the user, and is kept apart from output folders and the cache, which get shared.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECK = bytes(8)  # begins each plain text, so that a wrong key is noticed
_BLOCK = 32  # lengths are rounded up to this


def _key_file() -> Path:
    return platformdirs.user_state_path("mxbisect") / "key"


def encrypt(value: str, nonce: str) -> str:
    """In hexadecimal; empty where no key can be stored. No two values may share a nonce."""
    path = _key_file()
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as new:
                new.write(os.urandom(32))
    data = _CHECK + value.encode("utf-8", "surrogatepass")
    return _with_key_stream(data + bytes(-len(data) % _BLOCK), nonce).hex()


def decrypt(encrypted: str, nonce: str) -> str | None:
    """None unless it was encrypted with this user's key."""
    data = _with_key_stream(bytes.fromhex(encrypted), nonce)
    return data.strip(b"\0").decode("utf-8", "surrogatepass") if data.startswith(_CHECK) else None


def _with_key_stream(data: bytes, nonce: str) -> bytes:
    with suppress(OSError):
        if key := _key_file().read_bytes():
            stream = hashlib.shake_256(key + nonce.encode()).digest(len(data))
            return bytes(a ^ b for a, b in zip(data, stream, strict=True))
    return b""
