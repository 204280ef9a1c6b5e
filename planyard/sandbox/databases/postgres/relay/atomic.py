"""Runs all of a `migrate` command's sessions in one transaction, which only planyard can commit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from planyard.errors import MigrationFailed, SourceMoved, Unavailable
from planyard.sandbox import fence
from planyard.sandbox.databases.postgres import enums, event_triggers
from planyard.sandbox.databases.postgres.relay import early_locks, enum_values, settings, writes
from planyard.sandbox.databases.postgres.relay.backend import Backend, Rejected
from planyard.sandbox.databases.postgres.relay.run import Run, Target
from planyard.sandbox.databases.postgres.relay.runner import Runner
from planyard.sandbox.databases.postgres.relay.statements import Statement
from planyard.sandbox.databases.postgres.relay.turns import Turns
from planyard.sandbox.databases.postgres.server import ask
from planyard.sandbox.databases.sandbox import DEADLINE_SECONDS, MARKER
from planyard.sandbox.host import disk
from planyard.sandbox.migrating import Migrated

_FOR_PLANYARD = b"SET statement_timeout = 0; SET lock_timeout = '%ds'; SET synchronous_commit = on" % DEADLINE_SECONDS
_CHANGES_SCHEMA = ("ALTER", "CREATE", "DROP", "TRUNCATE", "LOCK", "DO")
# The tool's own lock timeout ran out, or the server ended a deadlock.
_WORTH_ANOTHER_TRY = {"55P03", "40P01"}


class AtomicRun(Run):
    """A run in one transaction. On a copy it is committed as it finishes."""

    def __init__(self, target: Target, stack: ExitStack) -> None:
        super().__init__(target, stack)
        self._enum_values: list[enums.NewValue] = []
        self._staying = f"{target.staying.read_text()}; " if target.staying and target.staying.exists() else ""
        self._early_locks, self._is_over = self._contended(), False
        server = self._way.connect({b"application_name": b"planyard"})
        stack.callback(server.close)
        with _explained():
            self._backend = backend = Backend(server)
            if target.marker:
                token = target.marker.removeprefix(MARKER)
                self._name = stack.enter_context(self._server.watchdog(backend.process, token))
                fence.check()  # a host that has lost the plan must not commit enum values ahead
            backend.ask(settings.OWN, _FOR_PLANYARD)
            backend.ask(b"BEGIN ISOLATION LEVEL READ COMMITTED")
            [(self._began,)] = ask(self._own, "SELECT xact_start FROM pg_stat_activity WHERE pid = %s", backend.process)
            stack.callback(self._roll_back)
            if target.marker:
                self._check_right_to_mark()
            [(self._written,)] = backend.ask(writes.IN_THIS_TRANSACTION)
            self._runner = Runner(backend, self._before)
        self._turns = Turns(self._runner)
        stack.callback(self._turns.close)
        self._listen(self._turns.admit, lambda: [backend.process])

    def commit(self) -> None:
        with _explained():
            self._backend.ask(b"COMMIT")
        self._is_over = True

    def _check_right_to_mark(self) -> None:
        [(user, database, may_mark)] = ask(
            self._own,
            """SELECT quote_ident(current_user), quote_ident(current_database()),
                   has_database_privilege(current_database(), 'CREATE')""",
        )
        if not may_mark:
            raise MigrationFailed(
                f"the role {user} may not make schemas in {database}, which an apply must",
                hint=f"as the owner: GRANT CREATE ON DATABASE {database} TO {user}",
            )

    def _before(self, statement: Statement) -> bytes | None:
        if enum_values.commit_first(statement, self._backend, self._server, self._enum_values):
            if self._target.staying and self._enum_values:
                disk.write(self._target.staying, (self._staying + enums.stays(self._enum_values)).encode())
            return b"ALTER TYPE"
        if self._early_locks and statement.words.startswith(_CHANGES_SCHEMA):
            early_locks.take(self._backend, self._early_locks)
            self._early_locks = {}
        return None

    def _cancel(self, key: bytes) -> None:
        if (running := self._turns.running) and running.key == key:
            ask(self._own, "SELECT pg_cancel_backend(%s)", self._backend.process)

    def _stop(self, *, succeeded: bool) -> None:
        has_ended = self._turns.end(DEADLINE_SECONDS if succeeded else 0.1)
        self._failure = self._turns.failure
        if succeeded and not has_ended:
            self._failure = MigrationFailed(
                "`migrate` exited while a statement of its own was still running",
                hint="have the command wait for all that it starts",
            )
        if not succeeded or self._failure or self._runner.refusal:
            self._roll_back()

    def _outcome(self, *, succeeded: bool) -> Migrated:
        with _explained():
            if error := self._runner.refusal or self._failure:
                raise error
            if not succeeded:
                if (last := self._runner.last_error) and last.code in _WORTH_ANOTHER_TRY:
                    raise SourceMoved(f"the migration was held up: {last}", hint="apply again")
                return Migrated(changed=False)
            self._backend.ask(b"CLOSE ALL", settings.RESET, settings.OWN, _FOR_PLANYARD)
            [(written,)] = self._backend.ask(writes.IN_THIS_TRANSACTION)
            # Not before now, as a tool that compares the database with its own schema would drop the marker.
            if marker := self._target.marker:
                # A host that takes the journal over ends the transaction by this name.
                self._backend.ask(f"SET application_name = '{self._name}'".encode())
                self._backend.ask(event_triggers.unseen(f"CREATE SCHEMA {marker}").encode())
        if not self._target.marker:
            self.commit()
        asked = self._runner.control.isolation
        weaker = f"the migration asked for {asked} isolation and ran at READ COMMITTED, as part of one transaction"
        changed = not written or written != self._written or bool(self._enum_values)
        return Migrated(changed=changed, warnings=[weaker] if asked and changed else [])

    def _roll_back(self) -> None:
        """End the server's process, as it would finish a long statement before it noticed a closed connection."""
        if not self._is_over and not self._own.closed:
            self._is_over = True
            self._backend.wire.interrupt()
            # By the transaction's start too, as a pooler may have given the process to someone else.
            running = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = %s AND xact_start = %s"
            ask(self._own, running, self._backend.process, self._began)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Rejected as error:
        raise Unavailable(f"PostgreSQL: {error}", hint="remove the cause, and try again") from error
