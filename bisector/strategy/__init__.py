"""The statistics and the choice of the next run. Nothing here does I/O or reads a clock."""

from bisector.core.records import Change

from .engine import Search, search
from .records import Costs, Culprit, Mended, Observation, Outcome, Settings, Shift
from .samples import against_line, median_interval, ratio, shuffled
from .survey import Survey

__all__ = ["Change", "Costs", "Culprit", "Mended", "Observation", "Outcome", "Search", "Settings"]
__all__ += ["Shift", "Survey", "against_line", "median_interval", "ratio", "search", "shuffled"]
