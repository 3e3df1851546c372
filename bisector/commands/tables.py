"""Every benchmark of each row of a comparison, against that row's rival."""

import math
from collections.abc import Mapping

from bisector.core.records import BenchmarkRow
from bisector.narrow import suite_figures
from bisector.narrow.rounds import Rounds
from bisector.narrow.survey import plain_row
from bisector.strategy.survey import Losses


def of(rounds: Rounds, rivals: Mapping[int, int]) -> dict[int, list[BenchmarkRow]]:
    """By position. A row that has no rival gives its figures as `after`, with no change."""
    ours = (at for at, arm in enumerate(rounds.arms) if arm.candidate.kind != "command")
    risk = (1 - rounds.task.request.confidence) / max(1, len(rivals))
    return {at: _table(rounds, at, rivals.get(at, at), risk) for at in ours if rounds.works(at)}


def _table(rounds: Rounds, position: int, rival: int, risk: float) -> list[BenchmarkRow]:
    """The benchmarks share the risk, so that none seems to have moved by luck."""
    old, new = ([run for run in rounds.runs(at) if run.value] for at in (rival, position))
    every = suite_figures.followed(rounds.task, old, new)
    judged = every.some(~every.is_minor).metrics + [one for one in every.others if one.unit]
    unjudged, least = [one for one in every.others if not one.unit], rounds.task.request.min_change
    rows = [plain_row(metric, old, new) for metric in (*judged, *unjudged)]
    if position == rival:
        return [{**row, "status": "same"} for row in rows if row["after"] is not None]
    losses = Losses.of(suite_figures.rises([m.name for m in judged], rounds.duels(position, rival)))
    margins = losses.margin(risk / (2 * len(judged)))
    for at, (row, metric) in enumerate(zip(rows, judged, strict=False)):
        if losses.duels[at] < 2:
            continue
        middle, margin = float(losses.typical[at]), float(margins[at])
        row["change"] = change = math.expm1(middle)
        row["interval"] = [math.expm1(middle - margin), math.expm1(middle + margin)]
        if abs(middle) > margin and abs(change) >= least:
            row["status"] = suite_figures.direction(metric, middle)
        elif margin < least or abs(middle) + margin < least:
            row["status"] = "same"
    return [row for row in rows if (row["before"], row["after"]) != (None, None)]
