"""Virtual environments, made and filled by uv on the host. Their files are links into its cache."""

import csv
import os
import re
import shlex
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bisector.builds.index import pip_settings
from bisector.core.cache import Cache
from bisector.core.errors import MachineFault, UserError
from bisector.core.output import capture, machine_fault

Pins = Mapping[str, str]  # by a package's plain name, the line that installs exactly one version
PYTHON = "python"  # the interpreter, as one more pin
_OFFLINE = re.compile(r"Request failed after|error sending request|Failed to fetch")


class NotInstallable(UserError):
    """These packages don't resolve, build or install. The message is all that uv said."""


def name_of(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip(), maxsplit=1)[0])


@dataclass(frozen=True)
class Installer:
    """Makes environments of one Python."""

    cache: Cache
    python: Path

    @property
    def variables(self) -> dict[str, str]:
        """pip's settings in uv's terms. The user's own for uv win."""
        settings = pip_settings()
        theirs = {
            "UV_INDEX_URL": " ".join(settings.get("index-url", [])),
            "UV_EXTRA_INDEX_URL": " ".join(settings.get("extra-index-url", [])),
            "UV_FIND_LINKS": ",".join(
                p for p in settings.get("find-links", []) if ":" in p or Path(p).exists()
            ),
            "UV_INSECURE_HOST": " ".join(settings.get("trusted-host", [])),
            "SSL_CERT_FILE": " ".join(settings.get("cert", [])),
            "UV_INDEX_STRATEGY": "unsafe-best-match",
        }
        env = {name: os.environ.get(name, value) for name, value in theirs.items() if value}
        ours = {"UV_CACHE_DIR": str(self.cache.root / "uv"), "UV_PYTHON_DOWNLOADS": "never"}
        return env | ours | {"NO_COLOR": "1", "PYTHONPATH": ""}

    def _argv(self, *args: str | Path) -> list[str]:
        offline = ["--no-index"] if "no-index" in pip_settings() and args[0] == "pip" else []
        return [find_uv_bin(), *map(str, args), *offline]

    def _uv(self, *args: str | Path, cwd: Path | None = None) -> None:
        done = capture(
            self._argv(*args), env=os.environ | self.variables, cwd=cwd or self.cache.root
        )
        if done.returncode:
            is_ours = machine_fault(done.stdout) or _OFFLINE.search(done.stdout)
            raise (MachineFault if is_ours else NotInstallable)(done.stdout.strip()[-3000:])

    def resolve(self, wanted: str, preferred: Pins, forced: Collection[str] = ()) -> dict[str, str]:
        """`wanted` with all that it needs: as `preferred` where that is allowed, and as
        `forced`."""
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, name) for name in ("wanted.in", "pins.txt", "forced.txt")]
            for file, lines in zip(files, ([wanted], preferred.values(), forced), strict=True):
                file.write_text("\n".join(lines) + "\n", "utf-8")
            plain = ("--quiet", "--no-header", "--no-annotate", "--python", self.python)
            self._uv("pip", "compile", *plain, files[0], "-o", files[1], "--override", files[2])
            lines = files[1].read_text("utf-8").splitlines()
        return {name_of(line): line for line in lines if line[:1].isalnum()}

    def create(self, folder: Path, pins: Pins) -> None:
        self._uv("venv", "--quiet", "--no-project", "--python", self.python, folder)
        self.put(folder, pins, ())

    def put(self, folder: Path, pins: Pins, without: Collection[str]) -> None:
        """Exactly these, whatever any of them declares, and with bytecode for no run to pay for."""
        python = folder / "bin/python"
        if without:
            capture(
                [find_uv_bin(), "pip", "uninstall", "--python", python, *without],
                env=os.environ | self.variables,
            )
        if pins:
            self._uv(
                "pip", "install", "--quiet", "--no-deps", "--python", python, "--", *pins.values()
            )
        capture([python, "-I", "-m", "compileall", "-qq", "-j0", folder / "lib"])

    def script(self, others: Sequence[str], preferred: Pins) -> str:
        """Installs the project in the current folder into ../env, beside these other
        requirements."""
        plain = ("--no-header", "--no-annotate", "--python", "../env/bin/python")
        steps = [
            shlex.join(self._argv("venv", "--no-project", "--python", self.python, "../env")),
            f"printf '%s\\n' . {shlex.join(others)} > ../wanted.in",
            f"printf '%s\\n' {shlex.join(preferred.values())} > ../pins.txt",
            shlex.join(
                self._argv("pip", "compile", "-q", *plain, "../wanted.in", "-o", "../pins.txt")
            ),
            shlex.join(
                self._argv(
                    "pip", "install", "--no-deps", "--reinstall", *plain[2:], "-r", "../pins.txt"
                )
            ),
            "{ ../env/bin/python -I -m compileall -qq -j0 ../env/lib; true; }",
        ]
        return " && ".join(steps)


def _records(folder: Path) -> dict[str, Path]:
    found = folder.glob("lib/python*/site-packages/*.dist-info")
    return {canonicalize_name(path.name.partition("-")[0]): path for path in found}


def installed(folder: Path) -> dict[str, str]:
    """As pins. What came from a folder or a URL has none that could be installed again."""
    records = _records(folder).items()
    return {
        name: f"{name}=={path.stem.partition('-')[2]}"
        for name, path in records
        if not (path / "direct_url.json").exists()
    }


def files_of(folder: Path, package: str) -> list[Path]:
    if not (record := _records(folder).get(canonicalize_name(package))):
        return []
    rows = csv.reader((record / "RECORD").read_text("utf-8").splitlines())
    return [
        record.parent / row[0] for row in rows if row and not row[0].startswith((record.name, ".."))
    ]


def links_of(folder: Path, package: str) -> list[str]:
    """The addresses in a package's metadata, those of its source first."""
    about = HeaderParser().parsestr(
        (_records(folder)[canonicalize_name(package)] / "METADATA").read_text("utf-8")
    )
    entries = [
        *about.get_all("Project-URL", []),
        *about.get_all("Home-page", []),
        *about.get_all("Download-URL", []),
    ]
    entries.sort(key=lambda entry: not re.match(r"(?i)source|repo|code|git", entry))
    return [entry.rpartition(",")[2].strip() for entry in entries]
