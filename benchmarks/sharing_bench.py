"""How often a slowdown that turns can't see is cleared, and what guarding against that costs."""

import math
import random
import statistics

from bisector.measure.holding import are_level

TRIALS = 1000
MACHINES = {"1%": (0.01, 0), "2%": (0.02, 0), "5%, stalls": (0.05, 0.05), "10%": (0.1, 0)}
HIDDEN = (0.0, 0.05, 0.1, 0.15)


def trial(chance: random.Random, hidden: float, noise: float, stalls: float) -> tuple[bool, int]:
    """Whether it is cleared, and after how many pairs of whole runs."""

    def run() -> float:
        return chance.gauss(0, noise) + (chance.random() < stalls) * chance.uniform(0.1, 0.9)

    losses: list[float] = []
    while (is_level := are_level(losses, min_change=0.03, risk=0.01)) is None:
        losses.append(math.log1p(hidden) + run() - run())
    return is_level, len(losses)


def main() -> None:
    chance = random.Random(0)
    print("| Noise of a run | Pairs, with no change |", *(f"{h:.0%} cleared |" for h in HIDDEN))
    print("|---" * (2 + len(HIDDEN)) + "|")
    for name, machine in MACHINES.items():
        rows = [[trial(chance, hidden, *machine) for _ in range(TRIALS)] for hidden in HIDDEN]
        cleared = (f"{statistics.fmean(one for one, _ in row):.1%} |" for row in rows)
        print(f"| {name} | {statistics.fmean(pairs for _, pairs in rows[0]):.1f} |", *cleared)


if __name__ == "__main__":
    main()
