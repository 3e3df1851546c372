"""Finds a package's repository among the links in its metadata. No I/O."""

import re
from email.message import Message
from urllib.parse import urlsplit

from bisector.history.repository import page_of

_OF_SOURCE = re.compile(r"(?i)source|repo|code|git")
_OF_OTHERS = re.compile(r"(?i)fund|sponsor|donat|tidelift|conduct")
_NO_OWNERS = {"sponsors", "orgs", "users", "groups", "marketplace", "apps", "topics"}
# Where a repository's own pages begin, in addresses from before GitLab put `/-/` in front of them.
_PAGES = {"-", "issues", "merge_requests", "blob", "tree", "tags", "wikis", "releases", "commits"}


def repository_in(about: Message) -> str | None:
    labelled = [entry.partition(",")[::2] for entry in about.get_all("Project-URL", [])]
    labelled += [
        (key, url) for key in ("Home-page", "Download-URL") for url in about.get_all(key, [])
    ]
    labelled = [(label, url.strip()) for label, url in labelled if not _OF_OTHERS.search(label)]
    labelled.sort(key=lambda one: (not _OF_SOURCE.match(one[0]), not re.match("(?i)home", one[0])))
    return next(filter(None, (_repository_at(url) for _, url in labelled)), None)


def _repository_at(url: str) -> str | None:
    if not re.match(r"https?://", url := url.removeprefix("git+")):
        return url if url.startswith(("git:", "git@", "ssh:", "file:")) else None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host, folders = parts.netloc.lower().removeprefix("www."), parts.path.strip("/").split("/")
    if folders[0] in _NO_OWNERS or not folders[1:]:
        return url if url.endswith(".git") else None
    if host.startswith("gitlab.") or "-" in folders:  # whose groups may lie within groups
        own = (at for at, name in enumerate(folders) if at > 1 and name in _PAGES)
        return f"https://{host}/{'/'.join(folders[: next(own, None)]).removesuffix('.git')}"
    return page_of(f"https://{host}/{'/'.join(folders[:2])}") or (
        url if url.endswith(".git") else None
    )
