"""A clock that moves only when a test's submission says that it has spent time."""

seconds = 0.0


def now():
    return seconds


def spend(duration):
    global seconds
    seconds += duration
