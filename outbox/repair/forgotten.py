"""What `forget` returns."""

from collections import Counter
from dataclasses import dataclass, field


class NotYetForgotten(Exception):
    pass


@dataclass
class Forgotten:
    erased: Counter[str] = field(default_factory=Counter)
    unfinished: Counter[str] = field(default_factory=Counter)  # Another call erases these, once they have ended.
    doubtful: Counter[str] = field(default_factory=Counter)

    def raise_if_unfinished(self) -> None:
        """For a handler or a job, which is then tried again."""
        if self.unfinished:
            raise NotYetForgotten(", ".join(f"{count} {what}" for what, count in self.unfinished.items()))
