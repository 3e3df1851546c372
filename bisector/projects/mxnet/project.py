"""MXNet's answers to the questions of `Project`."""

import datetime
import re
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from bisector.builds import index
from bisector.candidates import wheels
from bisector.candidates.source import Candidate
from bisector.core import assets
from bisector.core.errors import UserError
from bisector.core.evidence import Evidence
from bisector.core.files import read_text
from bisector.core.versions import as_version, is_date, release
from bisector.history.repository import Repository
from bisector.history.settings import is_on
from bisector.projects.base import ProfileTerms, Project
from bisector.projects.built_in import WORKLOADS
from bisector.projects.mxnet import cuda, features, releases, trial
from bisector.projects.mxnet.commits import MxnetCommits
from bisector.projects.mxnet.era import OpenCv, settle, version_of
from bisector.projects.mxnet.facts import FACTS, covers, in_every_spelling
from bisector.projects.mxnet.releases import MxnetReleases
from bisector.projects.mxnet.shortcuts import FullCommits


class Mxnet(Project):
    """Apache MXNet or a fork of it, from 0.8 to 2.0."""

    name = "MXNet"
    url: str = FACTS["url"]
    variables = "MXNET_"  # how the names of those that tune it begin
    base_image = FACTS["base_image"]
    wants_gpu = True
    wait = "mx.nd.waitall()"
    submodule_homes = FACTS["submodule_urls"]
    terms = ProfileTerms(
        re.compile(r"\b(waitall|wait_to_read|wait_to_write|asnumpy|asscalar)\b"),
        "MXNet's engine",
        re.compile(r"DeleteVariable|DeleteOperator|WaitForVar|SetValueOp|Resource\w+"),
        re.compile(r"^mxnet/|^(_backward|_contrib|_npi|_sg)*_*(?!.*\.py$)"),
        re.compile("DNN"),
    )
    describer = assets.WORKLOADS / "describe.py"
    oldest_release_for = staticmethod(cuda.oldest_release)
    _wheels: MxnetReleases | None = None

    @staticmethod
    def is_checkout(root: Path) -> bool:
        return all((root / marker).exists() for marker in FACTS["markers"])

    @staticmethod
    def is_commit(repo: Repository, rev: str) -> bool:
        return all(repo.file(rev, marker) is not None for marker in FACTS["markers"])

    @staticmethod
    def has_release(name: str) -> bool:
        version = as_version(name)
        return bool(version) and Version(Version(name).base_version) in map(
            Version, FACTS["releases"]
        )

    @staticmethod
    def is_flavour(package: str) -> bool:
        return bool(re.fullmatch(FACTS["flavours"], package, re.I))

    def named(self, name: str) -> str:
        request = self.context.request
        others = [other for other in request.names if other and not is_date(other)]
        if request.builds != "wheels" and (
            request.builds_its_own or not all(map(as_version, others))
        ):
            return super().named(name)
        package = request.package or FACTS["package"]
        known = wheels.available(self.context.cache, package)
        if not name:
            return str(max(version for version in known if not version.is_prerelease))
        return str(index.released_by(package, datetime.date.fromisoformat(name), known))

    def releases(self, names: list[str], notes: list[str]) -> MxnetReleases | None:
        no_clone = self.origin.location == self.url and not self.context.request.repo
        self._wheels = releases.choose(self.context, names, notes, no_clone)
        if self._wheels:
            self._check_workload(list(map(Version, self._wheels.revs)))
        return self._wheels

    def commits(self, revs: list[str]) -> MxnetCommits:
        versions = [version_of(self.repo, rev) for rev in revs]
        self._check_workload(versions)
        is_open = self._options.get("USE_MKLDNN") is None
        implied = {"USE_MKLDNN": "1"} if is_open and self._has_mkldnn(min(versions)) else {}
        source = FullCommits(settle(self.context, self.submodules, revs, self._opencv, implied))
        if source.era.is_bridged:
            trial.try_the_bridge(source, is_planning=not self._wheels)
        return source

    @property
    def _options(self) -> dict[str, str]:
        return in_every_spelling(self.context.request.build_option)

    def _has_mkldnn(self, version: Version) -> bool:
        """Whether the wheel of this version has it, so that source builds should too."""
        flavour = self._wheels.package if self._wheels else self.context.request.package or ""
        since = "1.2" if "mkl" in flavour else FACTS["mkldnn_since"]
        return "native" not in flavour and version >= Version(since)

    @cached_property
    def _opencv(self) -> OpenCv:
        request, workload = self.context.request, WORKLOADS.get(self.context.request.workload or "")
        asked = is_on(self._options.get("USE_OPENCV")) or "opencv" in request.toolchain
        if asked or workload or request.build or "USE_OPENCV" in self._options:
            return OpenCv(asked or bool(workload and workload.needs_opencv(request.param)), False)
        script = Path(request.cwd, request.workload or "")
        uses = script.is_file() and re.search(FACTS["uses_opencv"], read_text(script))
        return OpenCv(False, bool(uses))

    def _check_workload(self, versions: list[Version]) -> None:
        if workload := WORKLOADS.get(self.context.request.workload or ""):
            for version in (Version(v.base_version) for v in versions):
                if not covers({"since": workload.first, "before": workload.before}, version):
                    raise UserError(
                        f"{workload.name} can't run on MXNet {version}: "
                        f"it runs on {workload.versions}."
                    )

    def commit_of(self, rev: str) -> str:
        """The commit that the wheel names, or else its release's tag."""
        assert self._wheels
        stamp, repo = self._wheels.folder(rev) / "mxnet" / "COMMIT_HASH", self.repo
        named = re.search(r"\b[0-9a-f]{40}\b", stamp.read_text()) if stamp.exists() else None
        return (named and repo.find(named[0])) or repo.resolve(str(release(Version(rev))))

    def lacking_in_source(self, rev: str) -> str | None:
        if not self._has_mkldnn(Version(rev)) or is_on(self._options.get("USE_MKLDNN", "1")):
            return None
        return "both wheels have MKL-DNN, and --build-option turns it off in those builds."

    def compare_builds(self, before: str, after: str) -> list[Evidence]:
        return features.compare_builds(before, after)

    def switches(self, candidate: Candidate) -> list[str]:
        is_wheel, rev = candidate.kind == "wheel", candidate.rev
        if is_wheel and not as_version(rev):
            return []
        version = Version(rev) if is_wheel else version_of(self.repo, rev)
        device = "gpu" if self.context.gpu else "cpu"
        rows = (row for row in FACTS["switches"] if row.get("device", device) == device)
        return [row["setting"] for row in rows if covers(row, version)]
