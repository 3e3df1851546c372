"""report.json's `benchmarks`: a suite's table, or the one row of a search of one figure."""

from bisector.core.events import Concluded, Started, Surveyed
from bisector.core.journal import Events
from bisector.core.records import BenchmarkRow, Metric, Status, Verdict
from bisector.report.shape import Ends


def of(
    journal: Events, verdict: Concluded, metric: Metric, ends: Ends | None
) -> list[BenchmarkRow]:
    request = journal.of(Started)[-1].request
    sought: Status = "faster" if request.find == "fix" else "slower"
    searched = verdict.searched
    if request.command == "compare" and len(verdict.tables) == 2:
        return [*verdict.tables.values()][1]
    if tables := journal.of(Surveyed):
        rows = [row.copy() for row in tables[-1].benchmarks]
    elif ends and request.command == "run":
        rows = [_row(metric, ends, request.min_change)]
        searched = searched or {metric.name: verdict.verdict}
    else:
        return []
    # A search of its own has had more runs than the table, and has the last word.
    findings: dict[Verdict, Status] = dict.fromkeys(("culprit", "range", "gradual"), sought)
    for row in (row for row in rows if row["name"] in searched):
        if searched[row["name"]] == "no_regression" and row["status"] in (sought, "unsettled"):
            row["status"] = "same"
        row["status"] = findings.get(searched[row["name"]], row["status"])
    return rows


def _row(metric: Metric, ends: Ends, least: float) -> BenchmarkRow:
    change, (low, high) = ends["change"], ends["interval"]
    status: Status = "faster" if (change > 0) == metric.higher_is_better else "slower"
    return BenchmarkRow(
        name=metric.name,
        status=status if low * high > 0 and abs(change) >= least else "unsettled",
        change=change,
        interval=[low, high],
        unit=metric.unit,
        higher_is_better=metric.higher_is_better,
        before=ends["good_value"],
        after=ends["bad_value"],
    )
