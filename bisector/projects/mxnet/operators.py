"""Which of MXNet's source files a lean build can do without, and which an error asks for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import filterfalse
from pathlib import Path

from bisector.projects.mxnet.facts import FACTS

_LEAN = FACTS["lean"]
_REGISTERED = re.compile(
    r'^\s*(?!DMLC_|#)\w*REGISTER\w*\(\s*"?([\w.]+)|(?:add_alias|_OP_ALIAS)\(\s*"?(\w+)', re.M
)
_LOOKED_UP = re.compile(r'Op::Get\(\s*"(\w+)"')
_IMPORTED = re.compile(
    r"^from \.+_?(?:ndarray|symbol)[\w.]* import (\([^)]*\)|(?:.*\\\n)*.*)", re.M
)
_MISSING = re.compile(
    r"""(?:[Oo]perator|attribute|import name|\bname|[Oo]p) ['"]?([A-Za-z_][\w.]*)"""
    r"|KeyError: '(\w+)"
)
_UNDEFINED = re.compile(r"undefined (?:symbol: |reference to .)([\w:~]+)")
_CONSTANT = re.compile(r"\dk[A-Z]\w*E$")  # of a class; only the optimiser can do without it
_CALLED = re.compile(r"\b(?:sym|symbol|nd|ndarray|F|npx|mx\.np)(?:\.\w+)*\.(\w+)")


def called_in(script: str) -> set[str]:
    """What it seems to ask of MXNet's operators."""
    return set(_CALLED.findall(script))


def _plain(name: str) -> str:
    """An operator's name in Python may lack the prefix that it is registered with."""
    return re.sub(r"^_*(backward_+)?(contrib_|npi_|npx_|np_)?", "", name.replace(".", "_"))


def _identifiers(symbol: str) -> list[str]:
    """In a mangled name, each follows its length."""
    if not symbol.startswith("_Z"):
        return symbol.split("::")
    found, at = [], 0
    while length := re.compile(r"\d+").search(symbol, at):
        at = length.end() + int(length[0])
        found.append(symbol[length.end() : at])
    return found


class Operators:
    """One tree's operator files. Those that register nothing are helpers, and always stay."""

    def __init__(self, tree: Path) -> None:
        self._tree = tree
        self._files: dict[str, set[str]] = defaultdict(set)  # by the plain name of an operator
        for folder in _LEAN["folders"]:
            for path in self._sources(f"{folder}/**/*.cc"):
                for names in (
                    ()
                    if re.search(_LEAN["always"], path)
                    else _REGISTERED.findall(self._text(path))
                ):
                    self._files[_plain("".join(names))].add(path)
        self.optional = set().union(*self._files.values())

    def _sources(self, pattern: str) -> list[str]:
        return [str(path.relative_to(self._tree)) for path in self._tree.glob(pattern)]

    def _text(self, path: str) -> str:
        return (self._tree / path).read_text("latin-1")

    def looked_up(self) -> set[str]:
        """The operators that the executor asks for by name."""
        core = (path for folder in _LEAN["core"] for path in self._sources(f"{folder}/*.cc"))
        return {name for path in core for name in _LOOKED_UP.findall(self._text(path))}

    def imported(self) -> set[str]:
        """Those that `import mxnet` names."""
        names = set[str]()
        for path in self._sources("python/mxnet/**/*.py"):
            names.update(re.findall(r"\w+", " ".join(_IMPORTED.findall(self._text(path)))))
        return names

    def files_for(self, names: Iterable[str]) -> set[str]:
        """Names are operators, or else `::` and something that a file defines."""
        found = set()
        for name in names:
            found |= self._defining(name[2:]) if name.startswith("::") else self._registering(name)
        return found

    def _registering(self, name: str) -> set[str]:
        """A macro may paste a prefix to the name that it is given."""
        words = _plain(name).split("_")
        ends = ("_".join(words[at:]) for at in range(len(words)))
        return next((self._files[end] for end in ends if end in self._files), set())

    def _defining(self, name: str) -> set[str]:
        word = re.escape(name)
        defined = re.compile(rf"DMLC_REGISTER_\w+\({word}\)|^[^\s#/][^;=\n]*\b{word}\b", re.M)
        return {path for path in self.optional if defined.search(self._text(path))}

    def dropped(self, kept: Collection[str]) -> tuple[str, ...]:
        """The other optional files, each with the .cu beside it."""
        others = self.optional.difference(kept)
        kernels = (path.removesuffix(".cc") + ".cu" for path in others)
        return tuple(sorted([*others, *(path for path in kernels if (self._tree / path).exists())]))

    def asked_for(self, output: str, kept: Collection[str]) -> set[str]:
        """The names in a failed link, import or run that would each bring in another file."""
        names = {"".join(found).rstrip(".") for found in _MISSING.findall(output[-4000:])}
        for symbol in filterfalse(_CONSTANT.search, set(_UNDEFINED.findall(output))):
            parts = [
                f"::{part}" for part in _identifiers(symbol) if part not in _LEAN["namespaces"]
            ]
            names.update(next(([part] for part in parts if self.files_for([part])), ()))
        return {name for name in names if not self.files_for([name]).issubset(kept)}
