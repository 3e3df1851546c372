"""The files of one wheel in a virtual environment, and putting another's in their place."""

import base64
import csv
import hashlib
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

OWN_WHEEL = "own-wheel"  # a folder beside the tree, where a project is built before it is installed
# With these the same, an installer would fetch the same packages and write the same scripts.
_DECIDING = ("Name", "Requires-Dist", "Requires-Python", "Provides-Extra")
_TOLD_TO_INSTALLER = ("entry_points.txt", "WHEEL")
_INSTALLERS_OWN = re.compile(
    r"\.\./|.*\.pyc$|[^/]*\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json|uv_\w+\.json)$"
)


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def site_of(env: Path) -> Path:
    return next(env.glob("lib/python*/site-packages"))


def has_a_pure_project(env: Path) -> bool:
    """Whether what was installed from the `tree` beside it came as a wheel for any platform."""
    return any(
        re.search(rf'/tree/?"|/{OWN_WHEEL}/', place.read_text("utf-8"))
        and "-none-any" in place.with_name("WHEEL").read_text("utf-8")
        for place in env.glob("lib/python*/site-packages/*.dist-info/direct_url.json")
    )


@dataclass(frozen=True)
class Wheel:
    """What is kept of one: `hashes` has each of its files but RECORD."""

    about: str  # its .dist-info folder
    hashes: Mapping[str, str]
    terms: object  # all that an installer acts on, besides the files

    @classmethod
    def read(cls, archive: zipfile.ZipFile) -> "Wheel | None":
        """None if its files don't all go into site-packages."""
        names = [name for name in archive.namelist() if not name.endswith("/")]
        abouts = {name.partition("/")[0] for name in names if re.match(r"[^/]*\.dist-info/", name)}
        strays = (re.match(r"/|[^/]*\.data/", name) or ".." in name.split("/") for name in names)
        if len(abouts) != 1 or any(strays) or f"{min(abouts)}/METADATA" not in names:
            return None
        about = abouts.pop()
        hashes = {name: hash_of(archive.read(name)) for name in names if name != f"{about}/RECORD"}
        headers = BytesHeaderParser().parsebytes(archive.read(f"{about}/METADATA"))
        terms = [headers.get_all(key) for key in _DECIDING]
        return cls(about, hashes, (terms, [hashes.get(f"{about}/{n}") for n in _TOLD_TO_INSTALLER]))

    def is_all_in(self, site: Path) -> bool:
        return all((site / name).is_file() for name in (*self.hashes, f"{self.about}/RECORD"))

    def has_bytecode_in(self, site: Path) -> bool:
        return any(any(_bytecode(site / name)) for name in self.hashes)


def _rows(site: Path, wheel: Wheel) -> list[list[str]]:
    lines = (site / wheel.about / "RECORD").read_text("utf-8").splitlines()
    return list(filter(None, csv.reader(lines)))


def _bytecode(file: Path) -> list[Path]:
    compiled = (file.parent / "__pycache__").glob("*.pyc") if file.suffix == ".py" else ()
    return [one for one in compiled if one.name.startswith(f"{file.stem}.")]


def take_out(site: Path, names: list[str]) -> None:
    """With their bytecode and the folders that are left empty, which Python would import."""
    for file in (site / name for name in names):
        for one in (file, *_bytecode(file)):
            one.unlink()
        for folder in (file.parent / "__pycache__", *file.parents):
            if folder != site and folder.is_relative_to(site) and folder.exists():
                if any(folder.iterdir()):
                    continue
                folder.rmdir()


def put_in(site: Path, name: str, data: bytes, is_program: bool) -> None:
    (file := site / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    if is_program:
        file.chmod(file.stat().st_mode | 0o111)


def record(site: Path, old: Wheel, new: Wheel) -> None:
    """Once `new`'s files are in: moves the installer's notes over, and lists the files."""
    rows = [row for row in _rows(site, old) if _INSTALLERS_OWN.match(row[0])]
    if old.about != new.about:
        for note in [file for file in (site / old.about).iterdir() if file.is_file()]:
            note.rename(site / new.about / note.name)
        (site / old.about).rmdir()
    rows = [[name.replace(old.about, new.about), *rest] for name, *rest in rows]
    for name, known in new.hashes.items():
        short = base64.urlsafe_b64encode(bytes.fromhex(known)).rstrip(b"=").decode()
        rows.append([name, f"sha256={short}", str((site / name).stat().st_size)])
    with (site / new.about / "RECORD").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(sorted(row for row in rows if (site / row[0]).exists()))
