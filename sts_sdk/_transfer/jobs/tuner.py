"""Decides how many requests transfers keep in flight. It only does arithmetic: the limiter feeds it measurements."""

import math
from typing import NamedTuple

START = 8
_GROWTH = 4
_GAIN = 0.2  # the fraction by which twice the concurrency, or more, must raise throughput
_FIRST_STEP_SECONDS = 0.3
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 32
_SUCCESSES_PER_STEP = 24  # so that under 5 % of requests are refused while a store keeps its limit
_CAUTIOUS_SECONDS = 30


class _Trial(NamedTuple):
    """An increase that has yet to show its gain."""

    goal: int
    old_value: int
    old_throughput: float


class Tuner:
    """Grows while that raises throughput, goes back when it does not, and falls to what an overloaded store takes.

    It first adds one request, and then doubles each increase, so that a store at its limit refuses few.
    """

    def __init__(self, ceiling: int):
        self.ceiling = ceiling
        self.value = self._proven = min(START, ceiling)
        self._trial: _Trial | None = None
        self._step = 0  # the next one, in a trial. 0 before the very first
        self._grows_at = self._cautious_until = -math.inf
        self._pause = _FIRST_PAUSE
        self._successes = 0

    def filled(self, now: float) -> None:
        """Most slots are in use. Called on each tick."""
        if not self._step and now >= self._cautious_until:
            self._step, self._grows_at = 1, max(self._grows_at, now + _FIRST_STEP_SECONDS)
            self._set(self.value + 1)
        elif self._trial is not None and self.value < self._trial.goal:
            self._set(min(self.value + self._step, self._trial.goal))
            self._step *= 2

    def all_accepted(self, now: float) -> None:
        """The store has answered as many requests as are in flight, so the first step needs no more time."""
        if self._pause == _FIRST_PAUSE:
            self._grows_at = min(self._grows_at, now)

    def measured(self, now: float, speed: float, headroom: float) -> None:
        """At this value each request moves `speed` bytes a second, and could be `headroom` times slower."""
        throughput, trial, self._trial = speed * self.value, self._trial, None
        if trial is not None:
            if throughput < trial.old_throughput * (1 + _GAIN * min(1, self.value / trial.old_value - 1)):
                self._set(trial.old_value)
                self._step, self._grows_at, self._pause = 1, now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
                return
            self._proven = self.value
        goal = min(int(self.value * min(_GROWTH, headroom)), self.ceiling)
        if self._step and now >= self._grows_at and headroom >= 2 and goal > self.value:
            self._trial = _Trial(goal, self.value, throughput)
            self.filled(now)

    def near(self, now: float, start: int) -> None:
        """The store is close by, where few connections fill the link and more mostly cost CPU. So try more later."""
        if self._trial is None and self._proven <= START and now >= self._cautious_until:
            self._set(start)
            self._step, self._grows_at, self._pause = 1, now + _FIRST_PAUSE, max(self._pause, 2 * _FIRST_PAUSE)

    def succeeded(self, now: float) -> None:
        """A request ended well with every slot in use. After an overload, only this adds one."""
        if now < self._cautious_until:
            self._successes += 1
            if self._successes >= _SUCCESSES_PER_STEP:
                self._successes, self._proven = 0, self.value
                self._set(self.value + 1)

    def overloaded(self, now: float, in_flight: int, timed_out: bool) -> None:
        """One of `in_flight` requests was refused, or timed out."""
        self._set(min(self.value, self._proven, in_flight // 2 if timed_out else in_flight - 1))
        self._trial, self._proven, self._successes, self._step = None, self.value, 0, 0
        self._cautious_until = now + _CAUTIOUS_SECONDS

    def _set(self, value: int) -> None:
        self.value = max(1, min(value, self.ceiling))
