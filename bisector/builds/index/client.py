"""The one client of the package index. Installers too get their files through it."""

import hashlib
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.builds import requirements
from bisector.builds.index import pages, places
from bisector.builds.index.pages import Upload
from bisector.builds.index.places import Places
from bisector.builds.requirements import path_of
from bisector.core.cache import digest
from bisector.core.errors import MachineFault, UserError
from bisector.core.files import read_text

if TYPE_CHECKING:
    import requests

_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = {"Accept": f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.1, text/html;q=0.01"}
_AT_ONCE = 16
CHUNK = 1 << 18


class _Forbidden(UserError):
    """A 403, which is also how an index in a storage bucket says that it lacks a name."""


def of(requirements_file: str | Path | None = None) -> "Index":
    """With the indexes that this file adds."""
    options = requirements.read(Path(requirements_file)).options if requirements_file else []
    return _shared(places.configured(options))


class Index:
    """Asks about each package once. Any thread may use it."""

    def __init__(self, where: Places) -> None:
        self.places = where
        self._known: dict[str, list[Upload]] = {}
        self._lock = threading.RLock()
        every = (*where.first, *where.indexes, *where.links)
        self._logins = {_public(url): login for url in every if (login := _login(url))}

    def uploads(self, package: str) -> list[Upload]:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package):
            raise UserError(f"{package!r} is not a package's name.")
        if (name := canonicalize_name(package)) not in self._known:
            files: dict[str, Upload] = {}
            for one in (*self._from_indexes(name), *self._linked().get(name, ())):
                if one.day or one.file not in files:
                    files[one.file] = one
            self._known[name] = list(files.values())
        return self._known[name]

    def look_up(self, packages: Iterable[str]) -> None:
        """Many at once, so that `uploads` has them at hand."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(self.uploads, set(packages)))

    def versions(self, package: str) -> list[Version]:
        """Oldest first, without the yanked."""
        return sorted({one.version for one in self.uploads(package) if not one.is_yanked})

    def files(self, package: str, version: Version) -> list[Upload]:
        return [one for one in self.uploads(package) if one.version == version]

    @cached_property
    def identity(self) -> str:
        """Changes with the places, and when a file in a folder of links does."""
        where = self.places
        files = [path_of(one.url) for found in self._linked().values() for one in found]
        stats = [(file, file.stat()) for file in files if file and file.exists()]
        stamps = sorted((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats)
        return digest(list(map(_public, (*where.first, *where.indexes, *where.links))), stamps)

    def _from_indexes(self, name: str) -> list[Upload]:
        found, refusal = list[Upload](), None
        for url in (*self.places.first, *self.places.indexes):
            try:
                page = self._page(f"{_public(url).rstrip('/')}/{name}/")
            except _Forbidden as error:
                if url in self.places.first:
                    raise
                page, refusal = [], error
            found += [one for one in page if one.package == name]
            if found and url in self.places.first:
                break
        if refusal and not found and name not in self._linked():
            raise refusal
        return found

    def _linked(self) -> Mapping[str, list[Upload]]:
        with self._lock:
            return self._links

    @cached_property
    def _links(self) -> Mapping[str, list[Upload]]:
        found = defaultdict(list)
        for url in map(_public, self.places.links):
            folder = path_of(url)
            inside = sorted(folder.iterdir()) if folder and folder.is_dir() else None
            for link in [url] if inside is None else map(Path.as_uri, inside):
                if one := pages.upload(link):
                    found[one.package].append(one)
                elif inside is None or link.endswith((".html", ".htm")):
                    for one in self._page(link):
                        found[one.package].append(one)
        return dict(found)

    def _page(self, url: str) -> list[Upload]:
        if path := path_of(url):
            file = path / "index.html" if path.is_dir() else path
            return pages.from_html(read_text(file), file.as_uri()) if file.is_file() else []
        with self.opened(url, _ACCEPT) as answer:
            kind, here = answer.headers.get("Content-Type", ""), _public(answer.url)
            if answer.status_code in (404, 410):
                return []
            try:
                if "json" in kind:
                    return pages.from_json(answer.content, here)
                return pages.from_html(answer.content.decode("utf-8", "replace"), here)
            except ValueError as error:
                raise MachineFault(f"{url} is no page of a package index: {error}") from error

    @contextmanager
    def opened(
        self, url: str, headers: Mapping[str, str], method: str = "GET"
    ) -> Iterator["requests.Response"]:
        """Follows redirects and tries again as pip does. What is missing is the caller's to see."""
        import requests  # slow to import, and most searches have no need of it

        where, shown = self.places, _public(url).partition("?")[0]
        with self._lock:
            session = self._session
        try:
            with session.request(
                method,
                url,
                headers=headers,
                auth=_login(url) or self._login_for(url),
                verify=where.cert or True,
                proxies={"http": where.proxy, "https": where.proxy} if where.proxy else None,
                timeout=where.timeout,
                stream=True,
            ) as answer:
                said = f"{shown} answers {answer.status_code} {answer.reason}"
                if answer.status_code in (401, 403):
                    raise (UserError if answer.status_code == 401 else _Forbidden)(
                        f"The package index wants a login, or another one: {said}. Give it in "
                        "~/.netrc or in the index's URL."
                    )
                if not answer.ok and answer.status_code not in (404, 410, 416):
                    raise MachineFault(f"The package index is failing: {said}.")
                yield answer
        except requests.RequestException as error:
            if why := re.search(r"certificate verify failed[^(]*", str(error)):
                raise UserError(
                    f"The package index at {shown} can't be trusted: {why[0].strip()}. Name its "
                    "authority's certificate as pip's `cert`, or its host as a `trusted-host`."
                ) from error
            raise MachineFault(f"Could not reach the package index at {shown}: {error}") from error

    def _login_for(self, url: str) -> tuple[str, str] | None:
        """That of the index under which it lies, or else of one on its host. None means .netrc."""
        host = urlsplit(url)[:2]
        near = [place for place in self._logins if urlsplit(place)[:2] == host]
        best = max(near, key=lambda place: url.startswith(place) and len(place), default="")
        return self._logins.get(best)

    @cached_property
    def _session(self) -> "requests.Session":
        from bisector.builds.index.session import session

        return session(self.places, _AT_ONCE)

    def download(self, upload: Upload, target: Path) -> None:
        seen = hashlib.sha256()
        with target.open("wb") as file:
            for chunk in self._chunks(upload.url):
                seen.update(chunk)
                file.write(chunk)
        if upload.sha256 and seen.hexdigest() != upload.sha256.lower():
            raise MachineFault(f"{upload.file} came with another hash than the index lists.")

    def _chunks(self, url: str) -> Iterator[bytes]:
        if path := path_of(url):
            with path.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK), b"")
            return
        with self.opened(url, {"Accept-Encoding": "identity"}) as answer:
            if not answer.ok:
                raise MachineFault(f"The package index lists {_public(url)}, but hasn't got it.")
            yield from answer.iter_content(CHUNK)


_shared = cache(Index)


def _public(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def _login(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
