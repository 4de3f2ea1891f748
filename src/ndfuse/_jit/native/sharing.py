"""Deciding by trial whether a loop's brief kernels should be shared among threads.

Handing a kernel and its data to another core takes several times as long if the two share no cache,
and where threads run can change at any time. A loop of brief kernels is then up to three times as
quick on one thread. Its kernels are cut into the same tasks either way, so no result changes.
"""

from ndfuse._basics import tuning


class Sharing:
    """Times a region in samples, and now and then runs one sample the other way.

    Attributes:
        is_alone: Brief kernels should run on the calling thread for now.
    """

    def __init__(self) -> None:
        self.is_alone = self._is_trial = False
        self._work, self._seconds = 0, 0.0
        # Seconds for each unit of work: in the latest sample, and when the way was last chosen.
        self._pace = self._chosen_pace = float("inf")
        self._wait = tuning.TRIAL_GAP_SECONDS

    def note(self, work: int, seconds: float) -> None:
        """Count a stretch of running, in which brief kernels did so much work."""
        self._work += work
        self._seconds += seconds
        if self._seconds >= tuning.SAMPLE_SECONDS and (work := self._work):
            seconds, self._work, self._seconds = self._seconds, 0, 0.0
            (self._end_trial if self._is_trial else self._go_on)(seconds / work, seconds)

    def _go_on(self, pace: float, seconds: float) -> None:
        has_slowed = pace > self._chosen_pace * tuning.SLOWED
        self._pace = pace
        self._wait -= seconds * (tuning.SLOWED_HASTE if has_slowed else 1)
        if self._wait <= 0:
            self.is_alone, self._is_trial = not self.is_alone, True

    def _end_trial(self, pace: float, seconds: float) -> None:
        """The more that a trial has lost, the longer it is until the next."""
        lost = seconds * (1 - self._pace / pace)
        if lost > 0:
            self.is_alone = not self.is_alone
        self._is_trial, self._chosen_pace = False, min(pace, self._pace)
        self._wait = max(tuning.TRIAL_GAP_SECONDS, lost / tuning.TRIAL_LOSS)
