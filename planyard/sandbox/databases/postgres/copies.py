"""Makes, dumps and drops a plan's databases on the server."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from psycopg import errors
from psycopg.sql import Literal

from planyard.errors import Unavailable
from planyard.sandbox.databases.names import quoted
from planyard.sandbox.databases.postgres import extension_versions, patience, templates
from planyard.sandbox.databases.postgres.archive import Archive, Item, with_dependents
from planyard.sandbox.databases.postgres.server import Connection, Server, ask, end_sessions
from planyard.sandbox.databases.sandbox import MARKER
from planyard.sandbox.host import disk

_END_OF_ROWS = b"\\.\n\n\n"
# Copying the files costs the server two checkpoints. Past this size, writing all of it to the log as well costs more.
_STRATEGIES_FROM, _LARGE_BYTES = 150_000, 64 << 20
# These would act on the world outside the copy.
_NOT_RESTORED = ("SUBSCRIPTION", "PUBLICATION")
# Their values are lists, which are stored already quoted.
_LISTS = {"search_path", "temp_tablespaces", "session_preload_libraries", "local_preload_libraries"}
# PgBouncer learns these from its first session in a database, and gives them to every later client.
_ANNOUNCED = {"TimeZone", "DateStyle", "IntervalStyle", "standard_conforming_strings"}


class Copies:
    """A plan's databases on one server. Their names all begin with `name`, which is the sandbox's own."""

    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name

    def dump(
        self,
        database: str,
        folder: Path,
        *,
        rows: bool = True,
        more: Sequence[str] = (),
        inside: Connection | None = None,
    ) -> Archive:
        """Dump a database into `folder`. `more` has further options for pg_dump; `inside` is connected to it."""

        def attempt() -> None:
            disk.remove(folder)
            self.server.run(
                "pg_dump",
                database,
                *("--format=directory", "--compress=0", "--no-sync", "--encoding=UTF8", f"--file={folder}"),
                *(f"--exclude-schema={MARKER}*", "--no-subscriptions"),
                *(() if rows else ("--schema-only",)),
                *more,
            )

        patience.retrying(database, attempt)
        archive = Archive(folder)
        extension_versions.pin(self.server, database, archive, inside)
        for table in archive.tables:
            with archive.rows(table).open("r+b") as file:
                end = file.seek(-len(_END_OF_ROWS), os.SEEK_END)
                if file.read() == _END_OF_ROWS:
                    file.truncate(end)
        return archive

    def make_empty(self, database: str, template: str = templates.EMPTY) -> bool:
        """Make a database with the source's locale and no data. Returns False if the template has another locale."""
        with self._managing() as connection:
            locale = _locale(connection, self.server.source)
            _drop(connection, database)
            try:
                ask(connection, f"CREATE DATABASE {quoted(database)} TEMPLATE {quoted(template)} {locale}")
            except errors.InvalidParameterValue:
                if template == templates.EMPTY:
                    raise
                return False
            ask(connection, f"REVOKE ALL ON DATABASE {quoted(database)} FROM PUBLIC")
        return True

    def make(self, database: str, archive: Archive, settings: dict[str, str], *, rows: bool = True) -> list[str]:
        """Make a database like the source from the archive. Returns the settings that the role may not give it."""
        with self._managing() as connection:
            [(user, is_superuser)] = ask(connection, "SELECT current_user, current_setting('is_superuser')::bool")
            locale = _locale(connection, self.server.source)

        def create(template: str) -> bool:
            is_made = self.make_empty(database, template)
            if is_made and (early := {name: settings[name] for name in settings.keys() & _ANNOUNCED}):
                self.give_settings(database, early)
            return is_made

        skipped = templates.start(self.server, database, archive, create, locale)
        # These are made last, as the restore would fire them when it fills the materialized views.
        triggers = [name for name, item in archive.schema.items() if item.kind == "EVENT TRIGGER"]
        skipped |= (late := with_dependents(triggers, archive.schema))
        listing = archive.folder / "restored.list"
        skipped |= {name for name, item in archive.schema.items() if _is_skipped(item, user)}
        listing.write_text("".join(f"{number};\n" for name, number in archive.numbers.items() if name not in skipped))
        how = ("--jobs=2",) if rows else ("--schema-only", "--single-transaction")
        self.server.run(
            "pg_restore",
            database,
            "--exit-on-error",
            "--no-owner",
            "--no-tablespaces",
            f"--use-list={listing}",
            *how,
            archive.folder,
        )
        if late and is_superuser:
            with self.server.connect(database) as copy:
                ask(copy, "\n".join(item.create for name, item in archive.schema.items() if name in late))
        return self.give_settings(database, settings)

    def clone(self, template: str, database: str) -> int:
        """Make a database from another of planyard's own, without its settings. Returns the new one's oid."""
        with self._managing() as connection:
            [(size,)] = ask(connection, "SELECT pg_database_size(%s::name)", template)
            can_choose = connection.info.server_version >= _STRATEGIES_FROM
            how = "STRATEGY FILE_COPY" if can_choose and size > _LARGE_BYTES else ""
            _drop(connection, database)
            ask(connection, f"CREATE DATABASE {quoted(database)} TEMPLATE {quoted(template)} {how}")
            ask(connection, f"REVOKE ALL ON DATABASE {quoted(database)} FROM PUBLIC")
            return int(ask(connection, "SELECT oid FROM pg_database WHERE datname = %s", database)[0][0])

    def give_settings(self, database: str, settings: dict[str, str]) -> list[str]:
        """Give a database these settings of its own. Returns those that the role may not give it."""
        denied = []
        with self._managing() as connection:
            for name, value in settings.items():
                given = value if name in _LISTS and value else _text(value)
                try:
                    ask(connection, f"ALTER DATABASE {quoted(database)} SET {quoted(*name.split('.'))} TO {given}")
                except errors.InsufficientPrivilege:
                    denied.append(name)
            if settings:  # only new sessions get them
                end_sessions(connection, database)
        return denied

    def replace_sandbox(
        self, archive: Archive, settings: dict[str, str], note: str, before_drop: Callable[[], None]
    ) -> None:
        """Replace the sandbox with the archive. Its URL stays; its sessions are ended, and have to reconnect."""
        replacement = f"{self.name}_next"
        try:
            self.make(replacement, archive, settings)
            with self._managing() as connection:
                ask(connection, f"COMMENT ON DATABASE {replacement} IS {_text(note)}")
                before_drop()
                _drop(connection, self.name)
                end_sessions(connection, replacement)
                ask(connection, f"ALTER DATABASE {replacement} RENAME TO {self.name}")
        finally:
            self.drop(replacement)

    def exists(self) -> bool:
        with self._managing() as connection:
            return bool(ask(connection, "SELECT 1 FROM pg_database WHERE datname = %s", self.name))

    def has_comment(self) -> bool:
        """Say whether the sandbox has a comment. Every copy is given one, and a database made by others has none."""
        query = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = %s"
        with self._managing() as connection:
            return any(comment for (comment,) in ask(connection, query, self.name))

    def comment(self, note: str) -> None:
        with self._managing() as connection:
            ask(connection, f"COMMENT ON DATABASE {self.name} IS {_text(note)}")

    def drop(self, prefix: str, *, but: Sequence[str] = (), dry_run: bool = False) -> list[str]:
        """Drop every database whose name begins with `prefix` and with none of `but`, and name them."""
        with self._managing() as connection:
            found = ask(connection, "SELECT datname FROM pg_database WHERE starts_with(datname, %s)", prefix)
            going = [database for (database,) in found if not database.startswith(tuple(but))]
            for database in () if dry_run else going:
                _drop(connection, database)
        return going

    @contextmanager
    def _managing(self) -> Iterator[Connection]:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(self.server.connect(self.server.source))
            except Unavailable as error:
                if "does not exist" not in error.message:
                    raise
                connection = stack.enter_context(self.server.connect("postgres"))  # the copies outlive their source
            # Waits out a killed worker's CREATE DATABASE, which the server carries on with.
            ask(connection, "SELECT pg_advisory_lock(hashtextextended(%s, 0))", self.name)
            yield connection


def _drop(connection: Connection, database: str) -> None:
    try:
        ask(connection, f"DROP DATABASE IF EXISTS {quoted(database)} WITH (FORCE)")
    except errors.InsufficientPrivilege:
        # An ordinary role may not force autovacuum out, though a plain DROP stops it and waits.
        end_sessions(connection, database)
        ask(connection, f"DROP DATABASE IF EXISTS {quoted(database)}")


def _is_skipped(item: Item, user: str) -> bool:
    """Say whether a restore leaves an item out, as it would act outside the copy or needs another role."""
    about_others = item.kind in {"COMMENT", "ACL"} and re.match(r"EXTENSION |SCHEMA public$", item.tag)
    others_defaults = item.kind == "DEFAULT ACL" and item.owner != user
    built_in = item.kind == "ACL" and item.schema == "pg_catalog"
    return bool(item.kind.startswith(_NOT_RESTORED) or about_others or others_defaults or built_in)


def _locale(connection: Connection, database: str) -> str:
    """Return the clauses of CREATE DATABASE that give a copy this database's encoding and locale."""
    [(described,)] = ask(
        connection,
        "SELECT to_jsonb(d) || jsonb_build_object('encoding', pg_encoding_to_char(encoding))"
        " FROM pg_database d WHERE datname = %s",
        database,
    )
    clauses = {
        "ENCODING": described["encoding"],
        "LC_COLLATE": described["datcollate"],
        "LC_CTYPE": described["datctype"],
    }
    if provider := {"c": "libc", "i": "icu", "b": "builtin"}.get(described.get("datlocprovider") or ""):
        locale = described.get("datlocale") or described.get("daticulocale")
        clauses |= {
            "LOCALE_PROVIDER": provider,
            f"{provider.upper()}_LOCALE": locale,
            "ICU_RULES": described.get("daticurules"),
        }
    return " ".join(f"{name} {_text(value)}" for name, value in clauses.items() if value)


def _text(value: str) -> str:
    return Literal(value).as_string()
