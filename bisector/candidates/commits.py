"""Commits as candidates: a build with its cherry-picks and pins, copied and made ready to run."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from bisector.builds.environments import Installer, NotInstallable, installed
from bisector.builds.pythons import Python
from bisector.candidates import copies
from bisector.candidates.compiled import BuildOrder, CommitBuilds, Made
from bisector.candidates.source import Broken, Candidate, Elsewhere, Install
from bisector.core.cache import digest
from bisector.core.events import Configured, Event, Installed, Repinned, Unpatched
from bisector.core.output import first_error
from bisector.core.records import DID_NOT_BUILD
from bisector.history import derive, pins
from bisector.history.checkout import check_out_file
from bisector.history.submodules import LostPin


class Commits(CommitBuilds):
    """A project overrides `_install` to say how a run finds what was built."""

    def implied(self) -> dict[str, str]:
        """The build options that it chose by its range, and that a narrower one must be given."""
        return {}

    def forget(self, candidate: Candidate) -> None:
        key = self._made.get(candidate) or self.group(candidate)
        record = self._record(key)
        if candidate.rebuild or (record and (record.error or record.worker)):
            self.context.cache.discard(self.context.cache.entry("builds", key))
            self.context.cache.trash.put(self._copy_of(candidate))

    def placed(self, install: Install) -> AbstractContextManager[object]:
        assert install.copy
        return self._place.holding(install.copy)

    def reserved(self) -> AbstractContextManager[object]:
        return self._place.reserved()

    def prebuild(self, candidate: Candidate, elsewhere: Elsewhere) -> None:
        """Only fill the cache, and by another machine. May be called from any thread."""
        if self.recipe(candidate.toolchain).installs:
            return  # an environment can't be moved
        with suppress(LostPin):
            self._build(self._picked(candidate)[0]._replace(elsewhere=elsewhere))

    def ready(self, candidate: Candidate) -> Install | Broken:
        order, events = self._picked(candidate)
        try:
            (tree, written, folder, built), repinned = self._build_with_any_pin(order)
        except LostPin as lost:
            return Broken("has a lost pin", str(lost), str(lost))
        self._made[candidate] = folder.name
        events += [Unpatched(self._patches[n][0], candidate.rev) for n in written.unpatched]
        events += [*repinned, *(Repinned(candidate.rev, *one) for one in written.stand_ins)]
        if built.error:
            log = (folder / "build.log").read_text("utf-8")
            if built.doubtful:
                self.forget(candidate)
            return Broken(DID_NOT_BUILD, built.error, log, events)
        if built.features:
            events.append(Configured(candidate.rev, built.features))
        copy = self._copy(candidate, tree, folder)
        with self._place.holding(copy) as place:
            is_whole = tree.parent == folder or candidate.spoiled_but is not None
            if order.recipe.installs:
                try:
                    own = self._with_pins(candidate, place / "env")
                except NotInstallable as error:
                    return Broken("did not install", first_error(str(error)), str(error))
                events += [own] if candidate.pins is None else []
            install = self._install(candidate, place / "tree", place if is_whole else folder)
        moved = bool(built.worker and self.context.request.build)
        return replace(install, events=events, moved=moved, copy=copy)

    def _with_pins(self, candidate: Candidate, env: Path) -> Installed:
        if candidate.pins is not None:
            pins = dict(candidate.pins)
            installer = Installer.of(self.context, self.choice, env / "bin/python")
            installer.put(env, pins, installed(env).keys() - pins.keys())
        return Installed(candidate.rev, installed(env))

    def _picked(self, candidate: Candidate) -> tuple[BuildOrder, list[Event]]:
        """With the cherry-picks; and those that conflict."""
        rev, content, unpatched = candidate.rev, candidate.content, list[Event]()
        for pick in self._picks:
            flag = f"--cherry-pick {pick[:10]}"
            if flag not in candidate.without and not self.repo.is_ancestor(pick, candidate.rev):
                if picked := derive.cherry_pick(self.repo, rev, pick):
                    rev, content = picked, self.candidate(picked).content
                else:
                    unpatched.append(Unpatched(flag, candidate.rev))
        recipe = self.recipe(candidate.toolchain)
        return BuildOrder(replace(candidate, content=content), rev, recipe), unpatched

    def _build_with_any_pin(self, order: BuildOrder) -> tuple[Made, list[Event]]:
        """For a lost pin the one before it stands in; or, if that doesn't build, the one after."""
        candidate, rev = order.candidate, order.rev
        try:
            return self._build(order), []
        except LostPin as lost:
            if (lost.path, lost.pin) not in {(e.path, e.hash) for e in self.repo.entries(rev)}:
                raise
            tips = [*self._tips, *filter(None, [self.repo.find("HEAD")])]
            near = pins.around(self.submodules, self.repo, candidate.rev, lost, tips)
            for pin in near.found:
                other = derive.repin(self.repo, rev, lost.path, pin)
                repinned = replace(candidate, content=self.candidate(other).content)
                made, events = self._build_with_any_pin(BuildOrder(repinned, other, order.recipe))
                if not made.built.error or pin == near.found[-1]:
                    event = Repinned(candidate.rev, lost.path, lost.pin, pin, near.movers)
                    return made, [event, *events]
            raise

    def _copy_of(self, candidate: Candidate) -> Path:
        assert candidate.content
        files = candidate.content.whole, candidate.pinned, candidate.spoiled_but, candidate.pins
        return self.context.cache.copies / digest(self.group(candidate), *files)

    def _copy(self, candidate: Candidate, tree: Path, folder: Path) -> Path:
        """A folder that has the tree as `tree`, and whatever the build left beside it."""
        copy = self._copy_of(candidate)
        if copy.exists():
            return copy
        parts = {folder: copy} if tree.parent == folder else {tree: copy / "tree"}
        if candidate.spoiled_but is None:
            copies.copy(*parts.popitem())
        else:
            for original, target in {folder: copy, **parts}.items():
                copies.spoil(original, target, {tree / path for path in candidate.spoiled_but})
        for path, rev in candidate.pinned:
            if candidate.spoiled_but is None or path in candidate.spoiled_but:
                check_out_file(self.repo, rev, path, copy / "tree")
        return copy

    def _python(self, candidate: Candidate) -> Python:
        return self.python(candidate.toolchain)

    def _install(self, candidate: Candidate, tree: Path, folder: Path) -> Install:
        toolchain = candidate.toolchain
        tools = self.builder.tools(self.recipe(toolchain))
        path, reads = tools.path[-1:], [folder, *tools.folders, *self._object_folders]
        env = {}
        if toolchain.python:
            python = self._python(candidate)
            env, reads = python.env, [*reads, *python.folders]
            path = [*(prefix / "bin" for prefix in python.folders), *path]
        imports = [] if self.context.request.run else [tree, *tree.glob("src")]
        if self.recipe(toolchain).installs:  # so the tree's own files must not hide what was built
            path, imports = [folder / "env/bin", *path], []
            env = {
                **env,
                "VIRTUAL_ENV": str(folder / "env"),
                "UV_PROJECT_ENVIRONMENT": str(folder / "env"),
            }
        prepend = {"PATH": path, "PYTHONPATH": imports}
        return Install(env, prepend, reads, tree, self.repo.working_copy)

    def describe(self) -> dict[str, str]:
        request = self.context.request
        return {
            "toolchain": self.toolchain.describe(),
            "build": request.build or "",
            "build options": " ".join(f"{k}={v}" for k, v in request.build_option.items()),
            "runner": self.choice.describe(),
        }
