"""The one exception for users' mistakes, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """One or more mistakes in a user's input, each as `where: what is wrong; what would work`."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def suggest(name: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else the first few."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]!r}?"
    listed = [repr(choice) for choice in by_lower.values()]
    if not listed:
        return "there are none to choose from"
    return f"use one of {', '.join(listed[:12])}{', ...' if len(listed) > 12 else ''}"
