"""How much of a search's loss a revision wins back, and the answer of `verify`.

Shares are of costs, which add up: the time for a unit of work, or bytes.
"""

import math

from bisector.core.records import BenchmarkRow, Recovery
from bisector.report import benchmarks, figures
from bisector.report.names import name, short
from bisector.report.phrase import Phrase, say, styled
from bisector.report.shape import Report

TITLES = {"no_regression": "Won back", "measured": "Still slower", "inconclusive": "Not settled"}


def _added(row: BenchmarkRow) -> float:
    """The cost over that of the good end, minus 1."""
    ratio = max(1 + (row["change"] or 0), 1e-12)
    return (1 / ratio if row["higher_is_better"] else ratio) - 1


def losses(search: Report) -> dict[str, float]:
    slower = (row for row in search["benchmarks"] if row["status"] == "slower")
    return {row["name"]: added for row in slower if (added := _added(row)) > 0}


def in_part(search: Report, rows: list[BenchmarkRow]) -> set[str]:
    """The benchmarks whose loss may be there still."""
    behind = (row for row in rows if row["status"] != "same" and _added(row) > 0)
    return {row["name"] for row in behind} & losses(search).keys()


def of(search: Report, rows: list[BenchmarkRow], gains: list[BenchmarkRow], rev: str) -> Recovery:
    """`rows` set `rev` against the good end, and `gains` set the bad end against `rev`.

    A partial gain is taken from those, since the loss may be of another size than on the day of
    the search. One benchmark's gain makes up for no other's loss.
    """
    lost, partly = losses(search), in_part(search, rows)
    left = {r["name"]: _added(r) for r in rows if r["name"] in lost and r["change"] is not None}
    gained = {row["name"]: _added(row) for row in gains if math.prod(row["interval"] or [0]) > 0}
    shares = {}
    for which, rest in left.items():
        now = (1 + rest) * (1 + max(0.0, gained.get(which, 0))) - 1
        shares[which] = max(0.0, min(1.0, 1 - rest / (now if which in partly else lost[which])))
    whole = sum(shares[name] * lost[name] for name in shares) / sum(lost.values())
    return Recovery(rev=rev, whole=whole if shares else None, benchmarks=shares)


def answer(report: Report, recovery: Recovery) -> list[Phrase]:
    """The doubt if there is one, and a sentence for each benchmark that was or is slower."""
    rows = benchmarks.rows(report) or report["benchmarks"]
    told = [r for r in rows if r["name"] in recovery["benchmarks"] or r["status"] == "slower"]
    lines = [_sentence(report, recovery, row) for row in told]
    if lines[1:] and recovery["whole"] is not None:
        slower = sum(row["status"] == "slower" for row in rows)
        still = f"{slower} of {len(rows)} benchmarks {'is' if slower == 1 else 'are'} slower"
        whole = say(_subject(report, recovery), _wins(recovery["whole"]), "the loss, and ")
        lines.insert(0, say(whole, still if slower else "none is surely slower", _than(report)))
    return [say(doubt), *lines] if (doubt := report.get("doubt")) else lines


def _sentence(report: Report, recovery: Recovery, row: BenchmarkRow) -> Phrase:
    which, share = styled(row["name"], "code"), recovery["benchmarks"].get(row["name"])
    amount = styled(figures.amount(benchmarks.metric(row), row["change"] or 0), "strong")
    if share is None:
        return say(which, ", which hadn't been slower, is now ", amount, _than(report))
    now = {
        "slower": say("is still ", amount),
        "faster": say("is now ", amount),
        "same": say(f"is now at most {figures.percent(report['min_change'])} slower"),
    }.get(row["status"], say("may still be slower"))
    loss = say("the loss in ", which) if benchmarks.rows(report) else "the loss"
    return say(_subject(report, recovery), _wins(share), loss, ", and ", now, _than(report))


def _subject(report: Report, recovery: Recovery) -> Phrase:
    is_tree = short(report, recovery["rev"]) == "working tree"
    return say("The working tree") if is_tree else name(report, recovery["rev"])


def _wins(share: float) -> Phrase:
    part = "no clear part" if share < 0.005 else "all" if share > 0.995 else figures.percent(share)
    return say(" wins back ", styled(part, "strong"), " of ")


def _than(report: Report) -> Phrase:
    return say(" than ", name(report, report["ends"]["good"]) if report["ends"] else "before", ".")
