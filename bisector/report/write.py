"""Write report.json, report.md and report.html."""

import json
import math
import sys
from pathlib import Path

from bisector.core import outputs
from bisector.report import html, markdown, redact
from bisector.report.shape import Report


def write_reports(report: Report, out: Path) -> None:
    """report.json comes first, so that the result outlives a fault in drawing it."""
    outputs.write(out, "report.json", report, as_json)
    outputs.write(out, "report.md", report, markdown.render)
    outputs.write(out, "report.html", report, html.render)


def as_json(report: Report) -> str:
    return json.dumps(_strict(redact.without_secrets(report)), indent=2, allow_nan=False) + "\n"


def _strict(value: object) -> object:
    """JSON has no infinity, which becomes the largest float, and no NaN, which becomes null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return value
