"""Encrypts the arguments that may be secrets, so that a journal can be resumed without a prompt.

The key belongs to the user, and is kept apart from output folders and the cache, which get shared.
"""

import os
from contextlib import suppress

import platformdirs
from cryptography.fernet import Fernet, InvalidToken


def _cipher() -> Fernet:
    path = platformdirs.user_state_path("mxbisect") / "key"
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as new:
            new.write(Fernet.generate_key())
    return Fernet(path.read_bytes())


def encrypt(value: str) -> str:
    """Returns an empty text where no key can be stored."""
    with suppress(OSError, ValueError):
        return _cipher().encrypt(value.encode("utf-8", "surrogatepass")).decode()
    return ""


def decrypt(token: str) -> str | None:
    """Returns None unless the token was made with this user's key."""
    with suppress(OSError, ValueError, InvalidToken):
        return _cipher().decrypt(token.strip()).decode("utf-8", "surrogatepass")
    return None
