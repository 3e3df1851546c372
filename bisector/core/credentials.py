"""What a secret looks like: by the name that it goes under, or by its own form."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

HIDDEN = "REDACTED"


class Naming(Enum):
    """What a name says of its value."""

    PLAIN = auto()
    DOUBTFUL = auto()  # SORT_KEY or STRIPE_KEY: the value must tell
    LIKELY = auto()  # DB_PASS or HF_TOKEN, but also OPT_PASS or PAD_TOKEN
    SURE = auto()


class Secret(NamedTuple):
    """One that a text holds from `start` on, after a `lead` such as `--password `."""

    name: str
    value: str
    start: int
    lead: str


_OWNERS = "api|access|secret|private|licen[cs]e|account|auth|app|client|deploy|master|signing"
_NAMINGS = {
    Naming.PLAIN: r"(cache|public|sort)_key$|_(file|path|dir|sock)$",
    Naming.SURE: rf"(passw(or)?d|passphrase|secret|credentials?|({_OWNERS}|encryption|ssh)_?key"
    r"(_id)?)(_?\d)?$",
    Naming.LIKELY: r"(token|(_|db|pg|ssh)(pass|pwd|pw)|(^|_)(pwd|auth)|_pat|_cookie)(_?\d)?$",
    Naming.DOUBTFUL: r"(^|_)(key|pass|pw|pat|cookie|sig|signature|creds?|jwt|bearer)$"
    r"|passw|secret|webhook|(^|_)token_",
}
_NO_SECRET = re.compile(rf"(?i:|true|false|yes|no|on|off|none|null|\d{{1,3}}|\*+)|.*{HIDDEN}.*")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?[a-zµ%/]{0,6}")
_CUES = (
    *("pass", "pw", "secret", "token", "key", "cred", "auth", "_pat", "cookie", "sig", "webhook"),
    *("://", "bearer", "jwt", "curl ", "mysql", "mariadb", "redis-cli", "akia", "asia", "aiza"),
    *(
        "eyj",
        "ghp_",
        "gho_",
        "ghu_",
        "ghs_",
        "ghr_",
        "glpat-",
        "xox",
        "sk-",
        "pypi-",
        "hf_",
        "npm_",
    ),
)
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?P<name>[\w.-]{2,80})(?P<sign>=(?!=)|["']?: *| = +)"""
    r"|(?P<flag>--[\w-]{2,80}) (?!-))"
)
_QUOTED = re.compile(r"""'"'"'([^'\n]*)'"'"'|"([^"\n]*)"|'([^'\s][^'\n]*)'""")
_BARE = re.compile(r"""([^\s'"&;]+)""")
_REST_OF_A_SETTING = re.compile(r"""((?:'"'"'|[^'\n])+)""")  # of --env 'NAME=a b'
_COMPUTED = re.compile(r"\$[{(A-Za-z_]|`|\w[\w.]*[(\[]|\{\w*\}")
# By the name under which they are asked for again.
_FORMS = {
    name: re.compile(pattern)
    for name, pattern in {
        "URL_PASSWORD": r"""://[^\s/'":]{0,200}:(?!\$)(?!x-oauth-basic@)([^\s/'"]{1,2000})@""",
        "URL_TOKEN": r"""://(?=[^\s/:@]{0,99}\d)([\w.~%-]{12,2000})(?::[\w-]{0,20})?@""",
        "URL_KEY": r"""[?&](?i:key|sig|(?:x-\w+-)?signature)=(?!\$)([^\s'"&]+)""",
        "AUTHORIZATION": r"""(?i)(?:authorization["']?: *["']?(?:bearer |basic |token )?"""
        r"|\bbearer (?=\S{16}))(?!bearer |basic |token )([\w+/.=~-]+)",
        "PASSWORD": r"""\b(?:curl [^\n]{0,200}?(?:-u|--user) ['"]?[^\s'":]+:|sshpass -p ?"""
        r"""|(?:mysql|mariadb)\w* [^\n|;&]{0,200}?(?<= )-p|redis-cli [^\n|;&]{0,200}?(?<= )-a )"""
        r"""['"]?(?!\$)([^\s'"]+)""",
        "TOKEN": r"\b((?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|pypi-Ag|AIza)[\w-]{20,}"
        r"|(?:hf|npm)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
    }.items()
}
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^-]|-(?!----))*(?:-----END[A-Z ]*-----)?"
)


@lru_cache(4096)
def naming(name: str) -> Naming:
    if name in ("PWD", "OLDPWD"):
        return Naming.PLAIN
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.strip("-")).lower()
    words = f"_{words}" if name.isupper() else words  # PASS is a password, and pass= seldom
    return next((kind for kind, form in _NAMINGS.items() if re.search(form, words)), Naming.PLAIN)


def is_secret(name: str, value: str) -> bool:
    kind = naming(name)
    if kind is Naming.PLAIN or _NO_SECRET.fullmatch(value) or _is_path(value):
        return False
    if kind is Naming.DOUBTFUL:
        return is_random(value) and not re.fullmatch("[0-9a-f]{40}", value)  # a commit
    return not ("token" in name.lower() and re.fullmatch(r"[\d.]{1,7}|[<\[].*[>\]]", value))


def is_credential(name: str, value: str) -> bool:
    """Surely only lets its holder in, and so can't be a setting under a misleading name."""
    is_token = name.upper().endswith("TOKEN") and is_random(value)
    return is_secret(name, value) and (naming(name) is Naming.SURE or is_token)


def is_random(value: str) -> bool:
    """Not a word, a figure or a phrase, as far as that can be told."""
    if len(value) < 8 or " " in value or _NUMBER.fullmatch(value):
        return False
    return bool(re.search(r"\d", value)) or (len(value) >= 20 and not value.islower())


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too."""
    top = "/".join(value.split("/")[:2])
    return value.startswith(("./", "../", "~/")) or (value[:1] == "/" and os.path.exists(top))  # noqa: PTH110


def found_in(text: str) -> list[Secret]:
    """In order, and none within another."""
    found = [Secret("PRIVATE_KEY", key[0], key.start(), "") for key in _PRIVATE_KEY.finditer(text)]
    for start, end in _cued_lines(text):
        found += _named(text, start, end)
        found += (
            Secret(name, match[1], match.start(1), text[match.start() : match.start(1)])
            for name, form in _FORMS.items()
            for match in form.finditer(text, start, end)
            if HIDDEN not in match[1]
        )
    apart: list[Secret] = []
    for secret in sorted(found, key=lambda one: (one.start, -len(one.value))):
        if not apart or secret.start >= apart[-1].start + len(apart[-1].value):
            apart.append(secret)
    return apart


def _cued_lines(text: str) -> set[tuple[int, int]]:
    """Most lines of a log can't hold one, and are spared the patterns."""
    lower = text.encode("ascii", "replace").lower().decode()  # which moves no character
    lines = set()
    for cue in _CUES:
        end = 0
        while (at := lower.find(cue, end)) >= 0:
            end = lower.find("\n", at) % (len(lower) + 1)
            lines.add((lower.rfind("\n", 0, at) + 1, end))
    return lines


def _named(text: str, start: int, end: int) -> Iterator[Secret]:
    while match := _NAMED.search(text, start, end):
        name, start = match["name"] or match["flag"], match.end()
        if naming(name) is Naming.PLAIN:
            continue
        is_setting = text.endswith(("--env '", "--param '", "--build-option '"), 0, match.start())
        forms = (_REST_OF_A_SETTING,) if is_setting else (_QUOTED, _BARE)
        if not (given := next(filter(None, (f.match(text, start, end) for f in forms)), None)):
            continue
        at, value = given.start(given.lastindex or 0), given[given.lastindex or 0]
        is_literal = text[at - 1] == "'" or is_setting or not _COMPUTED.match(value)
        is_prose = given.re is _BARE and match["sign"] not in (None, "=") and not is_random(value)
        start = given.end()
        if is_literal and not is_prose and is_secret(name, value):
            variable = re.sub(r"\W+", "_", name.strip("-")).upper()
            yield Secret(variable, value, at, text[match.start() : at])
