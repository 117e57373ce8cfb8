"""Collects the errors of a call that works on many keys."""

from ...errors import BatchError

_MAX_FAILURES = 10_000


class Failures:
    """The keys of a batch that failed, up to a limit at which the batch is given up."""

    def __init__(self, verb: str):
        self.total = 0
        self._verb = verb
        self._errors: dict[str, Exception] = {}

    def add(self, key: str, error: Exception, version_id: str | None = None) -> None:
        """Note a failure. A key's further versions are named with their ids."""
        name = f"{key}?versionId={version_id}" if version_id and key in self._errors else key
        self._errors[name] = error.with_traceback(None)
        if len(self._errors) >= _MAX_FAILURES:
            self.conclude(", and the rest were not tried")

    def conclude(self, remark: str = "") -> int:
        """The number of keys, if none failed."""
        if not self._errors:
            return self.total
        first = next(iter(self._errors.values()))
        message = f"{len(self._errors):,} of {self.total:,} keys were not {self._verb}{remark}. The first: {first}"
        raise BatchError(message, failures=self._errors)
