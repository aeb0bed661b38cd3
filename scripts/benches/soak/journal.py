"""soak.log: each kill, CA rotation and failure, with its time."""

import time


def clock(moment: float) -> str:
    """In UTC, as certwheel's own logs are."""
    return time.strftime("%H:%M:%S", time.gmtime(moment))


def note(text: str) -> None:
    with open("log/soak.log", "a") as log:
        log.write(f"{clock(time.time())} {text}\n")
