"""The store, on a folder and on a real S3 server. Two hosts share it, with a state database but no workers."""

import errno
import hashlib
import os
import random
import socket
import threading
import tracemalloc
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import pytest
from sqlalchemy import update

from planyard import config, deadlines, flushing
from planyard.errors import BadConfig, PlanyardError, StoreFailed
from planyard.home import Home
from planyard.local import doctor
from planyard.parcels import backends, chunking, sending
from planyard.parcels.content import Root, name_of, probe_of
from planyard.parcels.store import ParcelStore
from planyard.plans import parcels, store_rounds
from planyard.plans.queue import assignment
from planyard.plans.store import tables
from planyard.plans.store.database import SqliteDatabase
from planyard.plans.yard import Yard
from planyard.sandbox.host import disk
from planyard.workers.upkeep.store_gc import collect_store
from tests.support.stores import KEY_ID, SECRET, S3Server, table
from tests.support.submitting import ask, make_open
from tests.support.trees import write
from tests.support.yards import eventually

MEGABYTE = 1 << 20
on_folder = pytest.mark.parametrize("settings", ["folder"], indirect=True)
on_s3 = pytest.mark.parametrize("settings", ["s3"], indirect=True)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def settings(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").settings(f"fleets/{tmp_path.name}")
    (tmp_path / "the store").mkdir()
    return {"url": (tmp_path / "the store").as_uri()}


@dataclass
class Host:
    yard: Yard
    patch: pytest.MonkeyPatch

    def configure(self, **settings):
        self.yard.home.config.write_text(table(**settings))

    def store(self):
        """The store, as a worker that takes up a request has it."""
        self.patch.setenv("PLANYARD_HOME", str(self.yard.home.path))
        store_rounds.follow(self.yard.database, self.yard.home)
        return ParcelStore.of(config.load(self.yard.home))

    def record(self, digest, kind="saved"):
        with self.yard.database.writing() as connection:
            parcels.record(connection, "p", kind, digest)
        return digest

    def save(self, parcel):
        return self.record(self.store().send(parcel))

    def gc(self, *, dry_run=False):
        self.store()
        return collect_store(self.yard, dry_run=dry_run)

    def fetched(self, digest):
        disk.remove(folder := self.yard.home.path / "fetched")
        self.store().fetch(digest, folder)
        return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    def stored(self):
        content = self.store().content()
        return dict(content.objects.below(content.prefix))


@pytest.fixture
def fleet(tmp_path, settings, monkeypatch):
    """Makes a fleet with one open plan, and returns two of its hosts."""
    made = []

    def make(name="fleet"):
        write(tmp_path / name, {"one/a": ""})
        (database := SqliteDatabase(tmp_path / name / "state.db")).migrate()
        for host in "ab":
            made.append(Host(Yard(Home(tmp_path / name / host)), monkeypatch))
            made[-1].yard.database = database
            made[-1].yard.home.host_file.write_text(f"{host} key\n")
            made[-1].configure(**settings)
        make_open(made[-1].yard)
        return made[-2:]

    yield make
    for host in made:
        host.yard.database.engine.dispose()
        host.yard.home.run.rmdir()


@pytest.fixture
def puts(monkeypatch):
    """The size of each object that a host writes from now on."""

    def watch(host):
        objects, sizes = host.store().content().objects, []
        put = objects.put
        monkeypatch.setattr(objects, "put", lambda name, content: (sizes.append(len(content)), put(name, content)))
        return sizes

    return watch


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def old_file(path, content):
    path.write_bytes(content)
    os.utime(path, ns=(1, 1))
    return path


def test_another_host_fetches_a_parcel_as_it_was_sent(fleet, tmp_path):
    a, b = fleet()
    files = {
        "empty": b"",
        "in/a/folder": b"small",
        "twice": b"small",
        "caf\udce9 \n": b"odd",
        "large": noise(3 * MEGABYTE),
    }
    assert b.fetched(a.save(files | {"large": old_file(tmp_path / "large", files["large"])})) == files
    assert b.fetched(a.save({})) == {}


@on_folder
def test_a_small_change_to_a_large_file_uploads_little_on_any_host_and_in_little_memory(fleet, puts, tmp_path):
    a, b = fleet()
    dump = noise(24 * MEGABYTE)
    file, store = old_file(tmp_path / "dump", dump), a.store()
    tracemalloc.start()
    a.record(store.send({"dump": file}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * MEGABYTE
    sizes = puts(a)
    for host in (b, a):
        dump = dump[:5_000_000] + b"an inserted row" + dump[5_000_000:]
        digest = host.save({"dump": dump})
        assert sum(sizes) < 1.5 * MEGABYTE
        a.gc()
        sizes.clear()
    assert b.fetched(digest) == {"dump": dump}


@on_folder
def test_many_small_files_go_in_few_objects_and_are_not_sent_again(fleet, puts):
    a, b = fleet()
    files, sizes = {f"records/{number}": noise(200, number) for number in range(3000)}, puts(a)
    digest = a.save(files)
    assert len(sizes) <= 5
    assert b.fetched(digest) == files
    for host in (a, b):
        sizes.clear()
        host.save(files | {"records/new": host.yard.home.path.name.encode()})
        assert sum(sizes) < 30_000


@on_folder
def test_an_unchanged_file_is_not_read_again_but_one_changed_under_its_old_time_is(fleet, tmp_path, monkeypatch):
    a, _ = fleet()
    file, read, chunks_of = old_file(tmp_path / "file", noise(MEGABYTE)), [], chunking.chunks_of
    monkeypatch.setattr(chunking, "chunks_of", lambda stream, size: (read.append(size), chunks_of(stream, size))[1])
    a.save({"file": file})
    a.gc()
    a.save({"in another plan": file})
    assert read == [MEGABYTE]
    old_file(file, changed := noise(MEGABYTE, 2))
    assert a.fetched(a.save({"file": file})) == {"file": changed}


@on_folder
@pytest.mark.parametrize(("size", "later"), [(100, "first"), (MEGABYTE, "second")])
def test_a_linked_record_is_not_taken_for_an_earlier_one_with_its_inode_size_and_time(fleet, tmp_path, size, later):
    a, _ = fleet()
    (tmp_path / "second").hardlink_to(old_file(tmp_path / "first", noise(size)))
    a.save({"file": tmp_path / "first"})
    assert a.fetched(a.save({"file": old_file(tmp_path / later, noise(size, 2))})) == {"file": noise(size, 2)}


@pytest.mark.parametrize("damage", ["other content", "cut short", "removed"])
def test_an_object_that_is_not_as_it_was_sent_is_refused(fleet, damage):
    a, b = fleet()
    digest, content = a.save({"file": noise(1000)}), a.store().content()
    [name] = content.root(digest).objects
    full = f"{content.prefix}/{name}"
    {
        "other content": lambda: content.put(name, noise(1000, 2)),
        "cut short": lambda: content.objects.put(full, content.objects.get(full)[:-1]),
        "removed": lambda: content.objects.delete([full]),
    }[damage]()
    with pytest.raises(StoreFailed, match=name):
        b.fetched(digest)


@on_folder
@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", "", "a\0"])
def test_a_name_that_would_leave_the_folder_is_neither_sent_nor_fetched(fleet, name):
    a, _ = fleet()
    with pytest.raises(PlanyardError, match="no plain relative path"):
        a.save({name: b"x"})
    root = msgspec.msgpack.encode(Root([], msgspec.msgpack.encode({name.encode(): []})))
    a.store().content().put(digest := name_of(1, hashlib.sha256(root).digest()), root)
    with pytest.raises(StoreFailed, match="damaged"):
        a.fetched(digest)
    assert not (a.yard.home.path / "outside").exists()


def test_what_someone_has_emptied_out_of_the_store_is_sent_again(fleet):
    a, b = fleet()
    files = {"small": b"text", "large": noise(MEGABYTE)}
    a.save(files)
    a.store().content().objects.delete(list(a.stored()))
    assert "has lost what it had of plan p" in a.gc()["failed"][0]["message"]
    for _ in range(2):
        assert b.fetched(a.save(files)) == files
        a.store().content().objects.delete(list(a.stored()))


def test_gc_removes_what_no_row_names_and_nothing_of_others(fleet):
    (a, b), (neighbour, _) = fleet(), fleet("neighbour")
    shared, content = noise(MEGABYTE), a.store().content()
    theirs = neighbour.store().send({"file": shared})
    strays = ["holiday.jpg", f"{content.prefix}/1/notes.txt", f"{content.prefix}0/1/{'0' * 64}"]
    for name in strays:
        content.objects.put(name, b"mine")
    a.save({"file": shared, "old": noise(MEGABYTE, 2)})
    digest, before = a.save({"file": shared}), a.stored()
    would = b.gc(dry_run=True)
    assert a.stored() == before
    assert b.gc() == would
    assert MEGABYTE < would["removed"][0]["bytes"] < 1.1 * MEGABYTE
    assert (b.fetched(digest), b.gc()) == ({"file": shared}, {"removed": [], "failed": []})
    with a.yard.database.writing() as connection:
        parcels.forget(connection, "p", "saved")
    content.objects.put(f"{content.prefix}/{probe_of('a lost host')}", b"")
    a.gc()
    assert list(a.stored()) == [strays[1]]
    assert neighbour.fetched(theirs) == {"file": shared}
    assert [content.objects.get(name) for name in strays] == [b"mine"] * 3


@on_folder
def test_gc_makes_room_in_a_store_that_is_full(fleet, monkeypatch):
    a, b = fleet()
    a.save({"old": noise(MEGABYTE)})
    first, room, fsync = a.save({"file": b"text"}), sum(a.stored().values()), flushing.fsync

    def within_room(descriptor):
        if sum(a.stored().values()) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(flushing, "fsync", within_room)
    with pytest.raises(StoreFailed, match="is full"):
        a.save({"file": b"other"})
    assert a.gc()["removed"][0]["bytes"] > MEGABYTE
    assert (b.fetched(first), b.fetched(a.save({"file": b"other"}))) == ({"file": b"text"}, {"file": b"other"})


@on_folder
def test_after_a_restore_of_the_state_a_host_relies_on_nothing_that_gc_had_removed(fleet, monkeypatch):
    a, b = fleet()
    monkeypatch.setattr(sending, "_SAMPLES", 0)
    a.save(files := {"file": b"text"})
    a.save({})
    a.gc()
    a.save({})
    with a.yard.database.writing() as connection:
        connection.execute(update(tables.store_rounds).values(number=1))
    assert b.fetched(a.save(files)) == files


@on_folder
def test_gc_spares_a_running_requests_upload_and_the_garbage_that_it_relies_on(fleet):
    a, b = fleet()
    files = {"old": noise(MEGABYTE)}
    a.save(files)
    a.gc()
    a.save({})
    ask(a.yard, "CHECKPOINT_REQUESTED")
    assert assignment.take(a.yard.database, "p")
    digest = a.store().send(files := files | {"new": b"text"})
    b.gc()
    b.gc()
    assert b.fetched(a.record(digest)) == files


@on_folder
def test_an_upload_that_gc_has_overtaken_is_refused_and_is_whole_when_sent_again(fleet):
    a, b = fleet()
    files = {"large": noise(MEGABYTE), "small": b"text"}
    digest = a.store().send(files)
    b.gc()
    with pytest.raises(parcels.Outdated):
        a.record(digest)
    assert b.fetched(a.save(files)) == files


@on_folder
def test_whatever_is_recorded_can_be_fetched_while_two_hosts_collect_without_pause(fleet):
    a, b = fleet()
    store, stopping, kept, failures = a.store(), threading.Event(), [], []

    def collect():
        while not stopping.wait(0.02):
            failures.extend(collect_store(a.yard, dry_run=False)["failed"])

    threads = [threading.Thread(target=collect) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        choice = random.Random(1)
        while len(kept) < 8:
            files = {str(seed): noise(70_000 if seed % 2 else 100, seed) for seed in choice.sample(range(6), 3)}
            with suppress(parcels.Outdated, StoreFailed):
                kept.append(a.record(store.send(files)))
            if kept:
                disk.remove(b.yard.home.path / "fetched")
                store.fetch(kept[-1], b.yard.home.path / "fetched")
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
    assert not failures


@on_folder
def test_a_folder_has_each_object_and_its_name_flushed_before_the_digest_is_known(fleet, monkeypatch):
    a, _ = fleet()
    store, flushed, fsync = a.store(), [], flushing.fsync

    def note(descriptor):
        flushed.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(flushing, "fsync", note)
    store.send({"file": noise(MEGABYTE)})
    root = config.load(a.yard.home).store.folder
    assert {path.stat().st_ino for path in (root, *root.rglob("*"))} <= set(flushed)


@on_folder
def test_a_folder_that_is_missing_full_or_hanging_is_a_clear_error_and_loses_nothing(fleet, settings, monkeypatch):
    a, b = fleet()
    first, files, root = a.save({"a": b"first"}), {"a": noise(MEGABYTE)}, config.load(a.yard.home).store.folder
    root.rename(root.with_name("unmounted"))
    with pytest.raises(StoreFailed, match=r"cannot be used \(no such file"):
        a.save(files)
    root.with_name("unmounted").rename(root)

    def refuse(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before, answering = a.stored(), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(flushing, "fsync", refuse)
        with pytest.raises(StoreFailed, match="is full"):
            a.save(files)
        assert a.stored() == before
    with monkeypatch.context() as patch:
        patch.setattr(flushing, "fsync", lambda _: answering.wait())
        a.configure(**settings, timeout="0.2s")
        with pytest.raises(StoreFailed, match="has not answered"):
            a.save(files)
        answering.set()
    a.configure(**settings)
    eventually(lambda: not any(thread.is_alive() for thread in list(deadlines._overdue.values())))  # noqa: SLF001
    assert (b.fetched(first), b.fetched(a.save(files))) == ({"a": b"first"}, files)


@on_s3
def test_a_server_that_is_away_silent_or_refusing_is_a_clear_error_that_shows_no_key(fleet, settings):
    a, b = fleet()
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as away:
        away.bind(("127.0.0.1", 0))
        quick = {"timeout": "0.4s"}
        for wrong, said in (
            ({"endpoint": f"http://127.0.0.1:{away.getsockname()[1]}", **quick}, "cannot be reached"),
            ({"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}", **quick}, "has not answered"),
            ({"secret_access_key": f"{SECRET}-old"}, "refuses this host"),
        ):
            a.configure(**settings | wrong)
            with pytest.raises(StoreFailed, match=said) as raised:
                a.save({"a": b"text"})
            [check] = doctor.check_store(a.yard.home)
            assert (check.verdict, said in check.finding) == ("failed", True)
            shown = f"{raised.value.to_json()} {check} {config.describe(a.yard.home)} {config.load(a.yard.home)}"
            assert SECRET not in shown
            assert KEY_ID not in shown
    a.configure(**settings)
    assert b.fetched(a.save({"a": b"text"})) == {"a": b"text"}
    assert [check.verdict for check in doctor.check_store(a.yard.home)] == ["ok"]


@on_s3
def test_the_standard_variables_give_the_endpoint_and_the_keys(fleet, settings, monkeypatch):
    a, b = fleet()
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", settings["endpoint"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    a.configure(url=settings["url"])
    assert b.fetched(a.save({"a": b"text"})) == {"a": b"text"}
    backends.objects_of.cache_clear()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"url": "/shared/folder"}, "write s3://BUCKET/PREFIX or file://"),
        ({"url": "file://shared/folder"}, "absolute path"),
        ({"url": "s3://"}, "a bucket's name"),
        ({"url": "s3://server:9000/bucket"}, "goes in `endpoint`"),
        ({"url": "s3://key:sesame@bucket/prefix"}, "takes no credentials"),
        ({"url": "s3://bucket/a/../b"}, "no part of the prefix"),
        ({"endpoint": "server:9000"}, "write https://"),
        ({"endpoint": "https://key:sesame@server"}, "takes no credentials"),
        ({"secret_access_key": "sesame"}, "give both"),
        ({"timeout": "0s"}, "timeout"),
    ],
)
def test_a_mistake_in_the_store_table_is_named_without_any_secret(tmp_path, wrong, said):
    (home := Home(tmp_path)).config.write_text(table(**wrong))
    with pytest.raises(BadConfig, match=said) as raised:
        config.load(home)
    assert "sesame" not in str(raised.value)


def test_a_local_yard_does_not_use_a_store_and_doctor_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANYARD_HOME", str(tmp_path))
    write(tmp_path, {"state/planyard.db": "", "planyard.toml": table(url=f"file://{tmp_path}/missing")})
    assert ParcelStore.of(config.load(home := Home(tmp_path))) is None
    assert [(check.verdict, "does not use" in check.finding) for check in doctor.check_store(home)] == [
        ("warning", True)
    ]
