"""When a request is tried again: one policy for S3, web servers and the Hub."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from cliplake.storage.callers import pause_while_wanted

Result = TypeVar("Result")
log = logging.getLogger("cliplake")

# How long a request may keep failing. A server that has never answered is likely a wrong address.
PATIENCE_S, FIRST_PATIENCE_S = 60.0, 3.0
# The waits that a server asks for come on top, up to this in all.
MOST_ASKED_S = 1800.0
_FIRST_PAUSE_S, _MOST_PAUSE_S = 0.05, 8.0
_ANNOUNCED_WAIT_S = 10


class AttemptError(Exception):
    """One failed try. `status` is None where no answer came; `asked_s` is the server's wish."""

    def __init__(
        self, summary: str, status: int | None = None, *, lasts: bool = False, asked_s: float = 0
    ) -> None:
        super().__init__(summary)
        self.status, self.lasts, self.asked_s = status, lasts, asked_s


def failure(status: int, text: str, asked_s: float = 0) -> AttemptError:
    """For a reply with this status and text."""
    is_busy = status in (408, 429) or (status >= 500 and status != 501)
    # S3 reports a slow upload as a bad request.
    passes = is_busy or (status == 400 and "RequestTimeout" in text)
    summary = " ".join(f"HTTP {status} {text}".split())[:400]
    return AttemptError(summary, status, lasts=not passes, asked_s=asked_s)


class Retries:
    """Of the requests to one server. Thread-safe."""

    def __init__(self, server: str) -> None:
        self._server = server
        self.is_address_right = False  # as is known once the server has answered
        self._announced_until = 0.0

    def run(self, attempt: Callable[[], Result]) -> Result:
        """The result of the first try that succeeds, or else the last `AttemptError`."""
        first_failure, waited_s, pause_s = None, 0.0, _FIRST_PAUSE_S
        while True:
            try:
                result = attempt()
            except AttemptError as error:
                self.is_address_right |= error.status is not None
                first_failure = first_failure or time.monotonic()
                failing_s = time.monotonic() - first_failure - waited_s
                waited_s += error.asked_s
                patience_s = PATIENCE_S if self.is_address_right else FIRST_PATIENCE_S
                if error.lasts or failing_s > patience_s or waited_s > MOST_ASKED_S:
                    raise
                self._announce(error.asked_s)
                # The random part keeps many workers from coming back together.
                if not pause_while_wanted(error.asked_s + random.uniform(pause_s / 2, pause_s)):
                    raise
                pause_s = min(2 * pause_s, _MOST_PAUSE_S, patience_s / 4)
            else:
                self.is_address_right = True
                return result

    def _announce(self, asked_s: float) -> None:
        if asked_s >= _ANNOUNCED_WAIT_S and time.monotonic() >= self._announced_until:
            self._announced_until = time.monotonic() + asked_s
            log.warning("%s is busy, and asks for a pause of %.0f s", self._server, asked_s)
