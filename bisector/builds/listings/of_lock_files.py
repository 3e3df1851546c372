"""uv.lock, poetry.lock and pylock.toml. Each lists every group and extra, and all are taken."""

from collections.abc import Iterable
from typing import Any

from packaging.utils import canonicalize_name

from bisector.builds.listings.listing import Edge, Listing
from bisector.builds.requirements import path_of

Table = dict[str, Any]


def read(listing: Listing, lock: Table) -> None:
    listing.pythons = lock.get("requires-python", "")
    if "packages" in lock:
        for package in lock["packages"]:
            _of_pylock(listing, package)
    else:
        for package in lock["package"]:
            (_of_uv if "version" in lock else _of_poetry)(listing, package)


def _any_of(markers: Iterable[str]) -> str:
    every = list(markers)
    return " or ".join(f"({marker})" for marker in every) if all(every) else ""


def _inside(folder: str | None) -> str:
    return f"#subdirectory={folder}" if folder else ""


def _add_path(listing: Listing, package: Table, path: str, marker: str) -> None:
    """From the lock file's folder. An old copy of that is often kept away from its project."""
    place = path_of(path) or (listing.path.parent / path).resolve()
    is_project = any((place / file).exists() for file in ("pyproject.toml", "setup.py"))
    if path != "." or is_project:
        listing.add(f"{package['name']} @ {place.as_uri()}", marker)
        if place.is_dir():
            listing.editable[canonicalize_name(package["name"])] = package.get("version", "")


def _of_uv(listing: Listing, package: Table) -> None:
    name, source = package["name"], package["source"]
    marker = _any_of(package.get("resolution-markers", []))
    if path := source.get("editable") or source.get("directory") or source.get("path"):
        _add_path(listing, package, path, marker)
    elif "git" in source:
        address, _, commit = source["git"].partition("#")
        url, _, query = address.partition("?")
        folder = dict(part.partition("=")[::2] for part in query.split("&")).get("subdirectory")
        listing.add(f"{name} @ git+{url}@{commit}{_inside(folder)}", marker)
    elif "url" in source:
        listing.add(f"{name} @ {source['url']}{_inside(source.get('subdirectory'))}", marker)
    elif "registry" in source:
        listing.pin(name, package["version"], marker)
    groups = (
        package.get(key, {}).values() for key in ("optional-dependencies", "dev-dependencies")
    )
    for needed in (package.get("dependencies", []), *(one for group in groups for one in group)):
        listing.edges += [Edge(name, one["name"], one.get("marker", "")) for one in needed]


def _of_poetry(listing: Listing, package: Table) -> None:
    name, source = canonicalize_name(package["name"]), package.get("source", {})
    marker = package.get("markers") or package.get("marker", "")
    if isinstance(marker, dict):  # by group
        marker = _any_of(marker.get(group, "") for group in package["groups"])
    kind, inside = source.get("type"), _inside(source.get("subdirectory"))
    if kind in ("directory", "file"):
        _add_path(listing, package, source["url"], marker)
    elif kind == "git":
        commit = source.get("resolved_reference") or source["reference"]
        listing.add(f"{name} @ git+{source['url']}@{commit}{inside}", marker)
    elif kind == "url":
        listing.add(f"{name} @ {source['url']}{inside}", marker)
    elif "groups" in package:
        listing.pin(name, package["version"], marker)
    else:  # before Poetry 2, only its Pythons tell which of two versions is meant
        listing.pin(
            name, package["version"], marker or _of_least(package.get("python-versions", ""))
        )
    for other, needed in package.get("dependencies", {}).items() if "groups" not in package else ():
        for one in needed if isinstance(needed, list) else [needed]:
            if not (isinstance(one, dict) and one.get("optional")):
                where = one.get("markers", "") if isinstance(one, dict) else ""
                listing.edges.append(Edge(name, canonicalize_name(other), where))


def _of_least(pythons: str) -> str:
    least = pythons.partition(",")[0].replace(" ", "")
    is_plain = least.startswith(">=") and least[2:].replace(".", "").isdigit()
    return f"python_full_version >= '{least[2:]}'" if is_plain else ""


def _of_pylock(listing: Listing, package: Table) -> None:
    name, marker = package["name"], package.get("marker", "")
    if vcs := package.get("vcs"):
        url = vcs.get("url") or (listing.path.parent / vcs["path"]).resolve().as_uri()
        inside = _inside(vcs.get("subdirectory"))
        listing.add(f"{name} @ {vcs['type']}+{url}@{vcs['commit-id']}{inside}", marker)
    elif not (place := package.get("directory") or package.get("archive")):
        listing.pin(name, package["version"], marker)
    elif "path" in place:
        _add_path(listing, package, place["path"], marker)
    else:
        listing.add(f"{name} @ {place['url']}{_inside(place.get('subdirectory'))}", marker)
