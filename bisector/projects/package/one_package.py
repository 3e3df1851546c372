"""A package's answers to the questions of `Project`."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.builds import environments, index, listings, requirements
from bisector.builds.environments import NotInstallable, Pins
from bisector.builds.index import Index, Upload
from bisector.builds.index.dating import Day, days_of
from bisector.builds.requirements import Need, Needs
from bisector.builds.workshop import Workshop
from bisector.candidates import wheels
from bisector.candidates.source import Source
from bisector.core.context import Context
from bisector.core.errors import UserError, nearest
from bisector.core.versions import numbered, tags_of
from bisector.history.repository import Origin, Repository, page_of
from bisector.projects.base import Project
from bisector.projects.built_in import WORKLOADS
from bisector.projects.package import home, missing
from bisector.projects.package.environments import PackageCommits, PackageReleases
from bisector.projects.package.interpreter import OURS
from bisector.projects.package.setting import Setting
from bisector.projects.package.ways import Way, pythons_for, ways
from bisector.runners.choice import RunnerChoice, choose

_TOOLS = {"pytest": ["pytest", "pytest-benchmark"], "pyperf": ["pyperf"], "asv": ["asv"]}
_OF_THE_SETTING = ("did not run", "did not install", "did not build")  # unlike a timeout


class PackageProject(Project):
    """Its repository is the user's, or else the one that its metadata names."""

    base_image = "debian:bookworm-slim"  # Python is mounted, and so is a compiler if one is needed
    setting: Setting  # once it has been asked for releases or commits

    def __init__(
        self, context: Context, origin: Origin, name: str, setting: Setting | None = None
    ) -> None:
        super().__init__(context, origin)
        self.name = canonicalize_name(name)
        self._is_set = setting is not None
        if setting:
            self.setting = setting
        self._ways_left: list[Way] = []
        self._failed: list[object] = []  # each Python and packages with which an end failed
        self._ends: list[Version] = []
        self._tips: list[str] = []  # the ends, where those are commits
        self._releases_at: dict[str, Version] = {}  # by commit

    @cached_property
    def _choice(self) -> RunnerChoice:
        return choose(self.context, self.base_image)

    @cached_property
    def _index(self) -> Index:
        return listings.index_of(self.context.request)

    @property
    def repo(self) -> Repository:
        if not self.origin.location:
            self.origin.location = self._home()
        return self.origin.repo

    def _home(self) -> str:
        if not self._is_set:
            self.releases([self.named("")], [])
            self._is_set, self._ends = False, []  # which was only to read that one's metadata
        newest = max(self.setting.ends)
        with self.context.cache.slot() as folder:
            installer = self.setting.installer(self.setting.day_of(newest))
            installer.create(folder / "env", {self.name: f"{self.name}=={newest}"})
            found = home.repository_in(environments.metadata_of(folder / "env", self.name))
        if not found:
            raise UserError(
                f"The metadata of {self.name} names no repository. Give one with --repo."
            )
        return found

    def describe(self) -> dict[str, str]:
        return {"name": self.name, "url": page_of(self.origin.location) or ""}

    def named(self, name: str) -> str:
        known = self._index.versions(self.name)
        if self.context.request.builds == "source" or not known:
            return super().named(name)
        others = (numbered(other) for other in self.context.request.names)
        kind = next((other.local for other in others if other), None)
        known = [version for version in known if version.local == kind] or known
        if not name:
            return str(max((v for v in known if not v.is_prerelease), default=max(known)))
        return str(index.released_by(self.name, Day.fromisoformat(name), known, self._index))

    def _release(self, name: str) -> Version | None:
        """A yanked one only if no other goes by that name."""
        name = name if "." in name else f"{name}.0"
        every = sorted({one.version for one in self._index.uploads(self.name)})
        exact = next((version for version in every if version == numbered(name)), None)
        return (
            wheels.find(name, self._index.versions(self.name)) or exact or wheels.find(name, every)
        )

    def releases(self, names: list[str], notes: list[str]) -> PackageReleases | None:
        request, found = self.context.request, list(map(self._release, names))
        if None not in found:
            self._ends = [version for version in found if version]
            files = [self._index.files(self.name, end) for end in self._ends]
            days = [day for one in files for day in days_of(one).values()]
            if not self._is_set:
                self._set(self._ways(files, min(days) if len(days) == len(files) else None, notes))
            return PackageReleases(self._choice, self._ends, self.setting)
        if request.repo and request.builds != "wheels":
            return None
        if not (known := list(map(str, self._index.versions(self.name)))):
            raise UserError(f"The package index has no project named {self.name}.")
        name = names[found.index(None)]
        raise UserError(
            f"{self.name} has no release {name!r}.{nearest(name.lstrip('v'), known)} The latest "
            f"are {', '.join(known[-12:])}. For a commit or a branch, add --repo."
        )

    def commit_of(self, rev: str) -> str:
        repo, version = self.repo, Version(rev)
        repo.find(rev)  # which brings a cached clone's tags up to date
        tags = [line.partition(" refs/tags/")[2] for line in repo.tags.splitlines()]
        fitting = tags_of(self.name, version, tags)
        commits = {repo.resolve(f"refs/tags/{tag}") for tag in fitting}
        if len(commits) != 1:
            which = f"several tags, {' and '.join(fitting)}," if commits else "no tag"
            raise UserError(f"{repo.location} has {which} for {self.name} {rev}.")
        self._releases_at[commit := commits.pop()] = version
        return commit

    def commits(self, revs: list[str]) -> PackageCommits:
        days = [Day.fromisoformat(self.repo.git("show", "-s", "--format=%cs", rev)) for rev in revs]
        if not self._is_set:
            self._tips = revs
            self._set(self._ways([], min(days), []))
        preferred: Pins = {}
        if released := [self._releases_at[rev] for rev in revs if rev in self._releases_at]:
            # With these, the slowdown was seen in the newer release.
            preferred = self.setting.pins_of(max(released))
            day = max([*days, *filter(None, map(self.setting.day_of, released))])
        else:
            day = min(days) if self.setting.way.dependencies == "earlier" else max(days)
        return PackageCommits(self._choice, self.submodules, revs, self.setting, day, preferred)

    def _is_deeper(self, rev: str) -> bool:
        return bool(self._ends) and rev not in map(str, self._ends)

    def supply(self, rev: str, error: str) -> Source | None:
        if self._is_deeper(rev) or not (module := missing.module_in(error)):
            return None
        name = missing.package_with(module, self._index)
        if not name or name in (self.name, *(one.name for one in self._needs.items)):
            return None
        self._needs = replace(self._needs, items=[*self._needs.items, Need(name, name)])
        self._set([self.setting.way, *self._ways_left])
        source = self._source()
        source.notes.append(f"So the search began again with {name}, which has {module}.")
        return source

    def fall_back(self, rev: str, reason: str) -> Source | None:
        if self._is_deeper(rev) or reason not in _OF_THE_SETTING:
            return None
        with suppress(NotInstallable):
            self._failed.append(self._gist(rev))
        while self._ways_left:
            self._set(self._ways_left)
            with suppress(NotInstallable):
                if self._gist(rev) not in self._failed:
                    source = self._source()
                    source.notes.append(f"So the search began again {self.setting.way.describe()}.")
                    return source
        return None

    def _gist(self, rev: str) -> object:
        """The same for two ways that give this end the same."""
        way = self.setting.way
        return way if self._tips else (way.python, self.setting.pins_of(Version(rev)))

    def _source(self) -> Source:
        if self._tips:
            return self.commits(self._tips)
        return PackageReleases(self._choice, self._ends, self.setting)

    def _ways(
        self,
        releases: list[list[Upload]],
        day: Day | None,
        notes: list[str],
        within: tuple[str, ...] = (),
    ) -> list[Way]:
        asked = self.context.request.toolchain.get("python")
        if not (pythons := [asked] if asked else pythons_for(releases, day, OURS, within)):
            raise UserError("No one Python from 3.6 on suits both ends. Choose one with --python.")
        if not day:
            notes.append(
                "The package index gives no dates, so dependencies are as they are today. If an "
                "end doesn't run with those, older ones and older Pythons are tried."
            )
        return ways(pythons, day is not None, OURS, of_commits=bool(self._tips))

    def _set(self, in_turn: list[Way]) -> None:
        self._is_set, (way, *self._ways_left) = True, in_turn
        self.setting = Setting(
            self.context, self._workshop, way, self._needs, self.name, self._ends
        )

    @cached_property
    def _workshop(self) -> Workshop:
        paths = [one.path for one in self._everything() if one.path]
        return Workshop(self.context.cache, self._choice, self._index, self.context.progress, paths)

    def _everything(self) -> list[Need]:
        """All that the user has named for installing."""
        return [*self._needs.items, *self._needs.constraints]

    @cached_property
    def _needs(self) -> Needs:
        """What the workload needs: by the user's word, its own cells, or the tool that it runs."""
        request = self.context.request
        if request.requirements:
            needs = requirements.read(Path(request.requirements))
        else:
            tools = [tool for tool in re.findall(r"\w+", request.run or "") if tool in _TOOLS]
            lines = [self.context.requirements, *(line for tool in tools for line in _TOOLS[tool])]
            if self.name == "pytest" and "benchmark" not in str(request.run):
                lines = [line for line in lines if line != "pytest-benchmark"]  # it would be timed
            needs = requirements.parse("\n".join(lines), Path(request.cwd, request.workload or "-"))
        needs.items += [Need("pillow", "pillow")] if request.workload in WORKLOADS else []
        needs.items = [one for one in needs.items if one.name != self.name]
        return needs
