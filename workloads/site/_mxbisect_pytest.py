"""A plugin of pytest that leaves only the benchmark that MXBISECT_METRIC names, if there is one."""

import os

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def pytest_collection_modifyitems(items):
    # type: (list[Any]) -> None
    name = os.environ["MXBISECT_METRIC"]
    judged = [item for item in items if ("/" + item.nodeid).endswith(("::" + name, "/" + name))]
    judged = judged or [item for item in items if name.endswith(" " + item.name)]  # in a group
    if judged:
        items[:] = judged
