"""What ranklaunch raises. The Process names are torch.multiprocessing's."""

from __future__ import annotations


class StateUnavailable(RuntimeError):
    """The run has kept a state, and it cannot be given. The message says why, and what to do."""

    __module__ = "ranklaunch"


class _Failure(Exception):
    def __str__(self) -> str:
        # The other arguments are there so that the exception can be pickled.
        return str(self.args[0])


class LaunchError(_Failure):
    """The job failed, but not by a local rank's exit: a bad option, a time limit, a hang, a signal.

    `exit_code` is the launcher's status. `reason` and `rank` are the root cause's, if known.
    """

    __module__ = "ranklaunch"

    def __init__(
        self, msg: str, exit_code: int, reason: str | None = None, rank: int | None = None
    ) -> None:
        super().__init__(msg, exit_code, reason, rank)
        self.exit_code = exit_code
        self.reason = reason
        self.rank = rank


class ProcessException(_Failure):
    """A rank failed. `exit_code` is its status, or minus the signal that killed it."""

    __module__ = "ranklaunch"

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int = 1,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid, exit_code, signal_name)
        self.msg = msg
        self.error_index = error_index
        self.error_pid = self.pid = error_pid  # older releases of PyTorch have only `pid`
        self.exit_code = exit_code
        self.signal_name = signal_name


class ProcessRaisedException(ProcessException):
    """A rank raised an exception, whose traceback is in the message."""

    __module__ = "ranklaunch"


class ProcessExitedException(ProcessException):
    """A rank exited with a status other than 0, or was killed by a signal."""

    __module__ = "ranklaunch"
