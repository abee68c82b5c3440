"""Warnings for the user, which the actor passes on to the terminal and the job's status."""

import sys

# The subjects that have been reported, each of which is reported once. A subject is usually a field of the manifest.
_reported: set[str] = set()
# The messages that the actor has not received yet, by subject.
unsent: dict[str, str] = {}


def warn(subject: str, message: str) -> None:
    if subject not in _reported:
        _reported.add(subject)
        unsent[subject] = message
        print(f"warning: {subject}: {message}", file=sys.stderr)


def take() -> dict[str, str]:
    taken = dict(unsent)
    unsent.clear()
    return taken
