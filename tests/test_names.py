"""What a newcomer relies on, and no linter checks."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "bisector").rglob("*.py"))


def classes(paths):
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    return [node for node in nodes if isinstance(node, ast.ClassDef)]


def test_every_class_states_its_contract():
    assert [node.name for node in classes(SOURCES) if not ast.get_docstring(node)] == []


def test_no_two_classes_share_a_name():
    found = classes([*SOURCES, *(ROOT / "workloads").rglob("*.py")])
    counts = Counter(node.name.lstrip("_") for node in found)
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_its_own_folder_the_help_and_the_plan_name_mxnet():
    naming = {path for path in SOURCES if "mxnet" in path.read_text().lower()}
    outside = {path.name for path in naming if path.parent.name != "mxnet"}
    assert outside == {"request.py", "plan.py", "ownership.py"}  # which knows old caches
