"""uv.lock, poetry.lock and pylock.toml. Each lists every group and extra, and all are taken."""

import re
from collections.abc import Iterable
from typing import Any

from packaging.utils import canonicalize_name

from bisector.builds.listings.listing import Edge, Listing
from bisector.builds.requirements import path_of

Table = dict[str, Any]
_FOR_OTHER_SYSTEMS = re.compile(r"-(win|macosx)[^-]*\.whl$|\.(exe|msi)$")


def read(listing: Listing, lock: Table) -> None:
    listing.is_lock, listing.pythons = True, lock.get("requires-python", "")
    if "packages" in lock:
        for package in lock["packages"]:
            _of_pylock(listing, package)
    elif "version" in lock:
        for package in lock["package"]:
            _of_uv(listing, package)
    else:
        about = lock.get("metadata", {})
        listing.pythons = _from_the_least(about.get("python-versions", ""))
        for package in lock["package"]:
            files = package.get("files") or about.get("files", {}).get(package["name"], [])
            # Before Poetry 2, the markers of the project's own requirements aren't recorded.
            if not (files and all(_FOR_OTHER_SYSTEMS.search(one["file"]) for one in files)):
                _of_poetry(listing, package)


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
    else:  # before Poetry 2, which of two versions is meant has to be worked out
        pythons = _from_the_least(package.get("python-versions", ""))
        least = pythons and f"python_full_version >= '{pythons[2:]}'"
        listing.pin(name, package["version"], marker or least)
    for other, needed in package.get("dependencies", {}).items() if "groups" not in package else ():
        for one in needed if isinstance(needed, list) else [needed]:
            if not (how := one if isinstance(one, dict) else {"version": one}).get("optional"):
                where, versions = how.get("markers", ""), how.get("version", "")
                listing.edges.append(Edge(name, canonicalize_name(other), where, versions))


def _from_the_least(pythons: str) -> str:
    """`>=3.8` for `^3.8`, `~3.8` and `<4,>=3.8`; nothing where there are alternatives."""
    least = re.search(r"(?:^|>=|[~^]=?)\s*(\d+\.\d+(?:\.\d+)?)", pythons)
    return f">={least[1]}" if least and "|" not in pythons else ""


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
