"""Provides the Python client for asyncio. Each call is the synchronous one, run in a thread of its own."""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from planyard.client.comparing import Compared, Paths
from planyard.client.connection import GIVEN_UP
from planyard.client.plan import Plan, PlanView
from planyard.client.rows import RowChange, TableRows
from planyard.client.values import Checkpoint, Event
from planyard.client.yard import Options, Resources, Yard

P = ParamSpec("P")
T = TypeVar("T")

_ROWS_A_THREAD = 100


class _Wrapper(Protocol):
    @property
    def _sync(self) -> Any: ...  # noqa: ANN401


async def in_a_thread(call: Callable[[], T]) -> T:
    """Run a call in a new thread, since a few long waits would fill the loop's pool.

    If the task is cancelled, the thread stops waiting.
    """
    ended: Future[T] = Future()
    given_up, context = threading.Event(), contextvars.copy_context()

    def work() -> None:
        GIVEN_UP.set(given_up)
        try:
            ended.set_result(call())
        except BaseException as error:  # noqa: BLE001 - raised in the task
            ended.set_exception(error)

    ended.set_running_or_notify_cancel()
    threading.Thread(target=context.run, args=(work,), daemon=True).start()
    try:
        return await asyncio.wrap_future(ended)
    finally:
        given_up.set()


def _awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[_Wrapper, P], Coroutine[Any, Any, T]]:
    """Turn a method of the synchronous client into one to await."""

    @wraps(method)
    async def call(self: _Wrapper, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await in_a_thread(partial(method, self._sync, *arguments, **options))

    return call


class AsyncPlan(PlanView):
    """A `Plan` whose methods are awaited. Cancelling a task stops only its waiting: the request goes on."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.data)
        self.warnings = plan.warnings
        self._sync = plan

    reload = _awaited(Plan.reload)
    rollback = _awaited(Plan.rollback)
    refresh = _awaited(Plan.refresh)
    diff = _awaited(Plan.diff)
    diff_rows = _awaited(Plan.diff_rows)
    approve = _awaited(Plan.approve)
    dry_run = _awaited(Plan.dry_run)
    apply = _awaited(Plan.apply)
    push = _awaited(Plan.push)
    cancel = _awaited(Plan.cancel)
    move = _awaited(Plan.move)
    resolve = _awaited(Plan.resolve)
    wait = _awaited(Plan.wait)
    logs = _awaited(Plan.logs)
    commands = _awaited(Plan.commands)
    environment = _awaited(Plan.environment)
    run = _awaited(Plan.run)
    capture = _awaited(Plan.capture)

    @overload
    async def checkpoint(self, name: str | None = None) -> Checkpoint: ...

    @overload
    async def checkpoint(self, name: str | None = None, *, if_changed: bool) -> Checkpoint | None: ...

    async def checkpoint(self, name: str | None = None, *, if_changed: bool = False) -> Checkpoint | None:
        return await in_a_thread(partial(self._sync.checkpoint, name, if_changed=if_changed))

    async def changed_rows(
        self,
        table: str | None = None,
        *,
        resource: str | None = None,
        dry_run: bool = False,
        **compared: Unpack[Compared],
    ) -> AsyncIterator[tuple[TableRows, RowChange]]:
        rows = self._sync.changed_rows(table, resource=resource, dry_run=dry_run, **compared)
        while some := await in_a_thread(lambda: list(islice(rows, _ROWS_A_THREAD))):
            for each in some:
                yield each

    async def fork(
        self,
        checkpoint: Checkpoint | str | None = None,
        *,
        count: int = 1,
        only: Paths | None = None,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list["AsyncPlan"]:
        return await _plans(partial(self._sync.fork, checkpoint, count=count, only=only, title=title, labels=labels))

    async def revert(self, *, apply: bool = True, skip: Sequence[str] = ()) -> "AsyncPlan":
        return AsyncPlan(await in_a_thread(partial(self._sync.revert, apply=apply, skip=skip)))


class AsyncYard:
    """A `Yard` whose methods are awaited."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, home: str | os.PathLike[str] | None = None
    ) -> None:
        self._sync = Yard(url, token=token, home=home)

    status = _awaited(Yard.status)
    config = _awaited(Yard.config)
    gc = _awaited(Yard.gc)
    drain = _awaited(Yard.drain)

    async def open(self, resources: Resources = (), **options: Unpack[Options]) -> AsyncPlan:
        return AsyncPlan(await in_a_thread(partial(self._sync.open, resources, **options)))

    @asynccontextmanager
    async def plan(self, resources: Resources = (), **options: Unpack[Options]) -> AsyncIterator[AsyncPlan]:
        block = self._sync.plan(resources, **options)
        yield AsyncPlan(await in_a_thread(block.__enter__))
        await in_a_thread(partial(block.__exit__, None, None, None))

    async def get(self, plan: str) -> AsyncPlan:
        return AsyncPlan(await in_a_thread(partial(self._sync.get, plan)))

    async def plans(
        self, *, state: str | Sequence[str] = (), labels: Mapping[str, str] | None = None
    ) -> list[AsyncPlan]:
        return await _plans(partial(self._sync.plans, state=state, labels=labels))

    async def apply(self, plans: Iterable[AsyncPlan | str], message: str | None = None) -> list[AsyncPlan]:
        return await _plans(partial(self._sync.apply, _unwrapped(plans), message))

    async def cancel(self, plans: Iterable[AsyncPlan | str], *, keep: bool = False) -> list[AsyncPlan]:
        return await _plans(partial(self._sync.cancel, _unwrapped(plans), keep=keep))

    async def events(self, *, after: int = 0, plan: str | None = None, follow: bool = True) -> AsyncIterator[Event]:
        events = self._sync.events(after=after, plan=plan, follow=follow)
        while event := await in_a_thread(lambda: next(events, None)):
            yield event


async def _plans(call: Callable[[], list[Plan]]) -> list[AsyncPlan]:
    return [AsyncPlan(plan) for plan in await in_a_thread(call)]


def _unwrapped(plans: Iterable[AsyncPlan | str]) -> list[Plan | str]:
    return [each if isinstance(each, str) else each._sync for each in plans]
