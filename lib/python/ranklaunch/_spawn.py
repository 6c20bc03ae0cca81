"""The two calls that replace torch.multiprocessing's."""

from __future__ import annotations

TYPE_CHECKING = False
if not TYPE_CHECKING:

    def overload(function: object) -> object:
        return function  # importing typing would take longer than all the rest

else:
    from collections.abc import Callable, Iterable
    from typing import Any, Literal, TypeVar, overload

    from ._context import ProcessContext

    T = TypeVar("T")


@overload
def start_processes(
    fn: Callable[..., T],
    args: Iterable[object] = ...,
    nprocs: int | str = ...,
    join: Literal[True] = ...,
    daemon: bool = ...,
    start_method: str | None = ...,
    **options: object,
) -> list[T]: ...
@overload
def start_processes(
    fn: Callable[..., T],
    args: Iterable[object] = ...,
    nprocs: int | str = ...,
    *,
    join: Literal[False],
    daemon: bool = ...,
    start_method: str | None = ...,
    **options: object,
) -> ProcessContext[T]: ...
@overload
def start_processes(
    fn: Callable[..., T],
    args: Iterable[object] = ...,
    nprocs: int | str = ...,
    join: bool = ...,
    daemon: bool = ...,
    start_method: str | None = ...,
    **options: object,
) -> list[T] | ProcessContext[T]: ...
def start_processes(
    fn: Callable[..., Any],
    args: Iterable[object] = (),
    nprocs: int | str = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str | None = "spawn",
    **options: object,
) -> list[Any] | ProcessContext[Any]:
    """Runs `fn(i, *args)` in each of `nprocs` ranks.

    Returns what each rank returned or, without `join`, a context while the ranks start.
    `nprocs` is a number, "gpu", "cpu" or "auto". `options` are the launcher's long options, as in
    `max_restarts=3, label=True, env={"A": "1"}`.

    Raises TypeError or MemoryError for an argument that cannot reach a rank,
    ProcessRaisedException or ProcessExitedException for a rank's failure, and LaunchError for any
    other.
    """
    from ._context import ProcessContext

    _check_start_method(start_method)
    # In two steps, so that a KeyboardInterrupt can never come between the job and our hold on it.
    context: ProcessContext[Any] = ProcessContext.__new__(ProcessContext)
    try:
        ProcessContext.__init__(context, fn, tuple(args), nprocs, daemon, options)
        return context.results() if join else context
    except BaseException:
        context._stop()
        raise


# In torch the two differ only in that spawn() always uses the spawn method, as both do here.
spawn = start_processes


def _check_start_method(name: str | None) -> None:
    if name == "fork":
        import warnings

        warnings.warn(
            "ranklaunch starts each rank afresh, so despite start_method='fork' a rank gets its "
            "arguments and none of this process's other state; preload=True gives a fast start",
            RuntimeWarning,
            stacklevel=3,
        )
    elif name not in (None, "spawn", "forkserver"):
        raise ValueError(f"start_method is {name!r}, but must be 'spawn', 'forkserver' or 'fork'")
