"""How far two runs of equally fast code can differ on this machine.

Successive runs of one build show what a pair of equal builds looks like. Their differences weigh
a fixed family of noise models, each a narrow core with a share of wild runs, such as stalls.
"""

import math

import numpy as np

from .intervals import Floats

SCALES: Floats = 4e-4 * 1.6 ** np.arange(18.0)  # of the core: 0.04% to a factor of 3
WILD_SHARES: Floats = np.array([0.03, 0.15, 0.4])  # a quiet machine, a shared one, two speeds
WILD_SCALE = 0.15  # about what a stall costs
MEMORY = 0.98  # the weight that is left to older differences after each new one
OVERLAP = 0.7  # successive differences share a run, so each counts for less than one
T_SPREAD = 1.2  # the core's standard deviation over its scale, its far tails aside
TINY = 1e-60  # keeps products of probabilities clear of underflow

# The machine may be rougher or calmer during one comparison than it is on the whole: each
# step rougher is 0.2 times as likely, each step calmer 0.1, and one in ten has another wild share.
_apart = np.subtract.outer(np.arange(len(SCALES)), np.arange(len(SCALES)))
_SCALE_SHIFT = np.where(_apart > 0, 0.2, 0.1) ** np.abs(_apart)
_SHARE_SHIFT = 0.9 * np.eye(len(WILD_SHARES)) + 0.1 / len(WILD_SHARES)


def densities(errors: Floats, blur: float = 0.0) -> Floats:
    """The density of each error under each model, with no core narrower than `blur`."""
    core_scale = np.hypot(SCALES, blur)[:, None]
    wild_scale = np.maximum(WILD_SCALE, 3 * core_scale)
    squares = errors * errors
    bell = 1 / (1 + squares / (5 * core_scale**2))
    core = bell * bell * bell * (0.3796 / core_scale)  # Student's t, five degrees of freedom
    wild = (wild_scale / math.pi) / (wild_scale**2 + squares)  # Cauchy
    mixed: Floats = core + WILD_SHARES[:, None, None] * (wild - core)
    return mixed.reshape(-1, len(errors))


class Noise:
    """What the runs so far say of the machine."""

    def __init__(self) -> None:
        self._is_known = False
        self._log_weights: Floats = np.zeros(len(WILD_SHARES) * len(SCALES))

    def add(self, difference: float) -> None:
        """Learn from the difference between a run and the last run of the same build."""
        self._is_known = True
        fit = np.log(densities(np.array([difference]))[:, 0])
        self._log_weights = MEMORY * self._log_weights + OVERLAP * fit

    def weights(self) -> Floats:
        """The chance of each model, for a comparison about which nothing else is known."""
        local = _SHARE_SHIFT @ self._overall() @ _SCALE_SHIFT.T
        weights: Floats = local.ravel() / local.sum()
        return weights

    def spread(self) -> float:
        """The standard deviation of a pair, wild runs aside."""
        if not self._is_known:
            return 0.0
        scale = math.exp(np.average(np.log(SCALES), weights=self._overall().sum(axis=0)))
        return T_SPREAD * scale

    def _overall(self) -> Floats:
        """The weight of each model over the whole search, by wild share and scale."""
        weights: Floats = np.exp(self._log_weights - self._log_weights.max())
        return weights.reshape(-1, len(SCALES))
