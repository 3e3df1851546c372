"""How the work tells a person what it is doing."""

from collections.abc import Mapping


class Progress:
    """Tells nobody; the command line has a subclass that does."""

    def say(self, text: str) -> None:
        """A line that stays on the screen."""

    def doing(self, text: str) -> None:
        """What is happening now."""

    def building(self, done: int, total: int, seconds_left: float | None) -> None:
        """How many of the present build's files are compiled."""

    def asking(self, question: str, seconds: float | None) -> None:
        """What the next runs are for, if the last line hasn't said; and how long that may take."""

    def workers(self, states: Mapping[str, str]) -> None:
        """What each worker of the cluster is doing."""
