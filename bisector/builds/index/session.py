"""Connections as pip makes them: its certificates, trusted hosts and retries."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

from bisector.builds.index.places import Places
from bisector.core.errors import UserError

_PASSING = (429, 500, 502, 503, 504, 520, 527)


class _Adapter(requests.adapters.HTTPAdapter):
    """Decides for each request, so that a redirect takes no trust along to another host."""

    where: Places

    def send(self, request: requests.PreparedRequest, *args: Any, **how: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        if not {url.hostname, f"{url.hostname}:{url.port or 443}"}.isdisjoint(self.where.trusted):
            how["verify"] = False
        return super().send(request, *args, **how)


class _Session(requests.Session):
    """Looks up a host's proxy once, since that takes two fifths of a small request's work."""

    def __init__(self) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {}

    def merge_environment_settings(self, url: Any, *args: Any, **how: Any) -> Any:
        if (key := repr([urlsplit(url)[:2], args, how])) not in self._settings:
            self._settings[key] = super().merge_environment_settings(url, *args, **how)
        return self._settings[key]


def session(where: Places, hosts: int) -> requests.Session:
    for setting, file in (("cert", where.cert), ("client-cert", where.client_cert)):
        if file and not Path(file).exists():
            raise UserError(f"The `{setting}` for the package index, {file}, isn't there.")
    if where.trusted:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    again = urllib3.Retry(
        where.retries, status_forcelist=_PASSING, backoff_factor=0.25, raise_on_status=False
    )
    adapter, made = _Adapter(hosts, 64, again), _Session()
    adapter.where, made.cert = where, where.client_cert or None
    for scheme in ("http://", "https://"):
        made.mount(scheme, adapter)
    return made
