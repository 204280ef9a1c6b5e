"""Stores for a fleet's config: a folder, and a real S3 server on loopback."""

import json
import os
import shutil
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from platformdirs import user_cache_path

from planyard.config.store import StoreSettings
from planyard.errors import StoreFailed
from planyard.local import conda
from planyard.parcels.bucket import Bucket
from tests.support.yards import Process, eventually

BUCKET, KEY_ID, SECRET = "parcels", "tester-key", "tester-sesame"
# A new server of the releases in between takes one object, and then no other until it has been up for 15 s.
_RELEASES = "seaweedfs <4.16|>=4.22"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def table(**settings):
    return "[store]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


def folder_store(path):
    """The `[store]` table of a new folder, for `RunningFleet(..., store=...)`."""
    path.mkdir(parents=True, exist_ok=True)
    return table(url=f"file://{path}")


def _free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    """SeaweedFS with one bucket. Its settings always have keys, so no client asks the machine for any."""

    def __init__(self, folder):
        self.folder, self.ports = folder, dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"

    def __enter__(self):
        prefix = user_cache_path("planyard") / "s3-server"
        program = shutil.which("weed") or conda.install(_RELEASES, prefix, program="weed")
        self.folder.mkdir(parents=True, exist_ok=True)
        user = {"name": "tester", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
        (self.folder / "s3.json").write_text(
            json.dumps({"identities": [user | {"actions": ["Read", "Write", "List"]}]})
        )
        argv = [program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]
        argv += ["-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=32"]
        argv += ["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        argv += ["-volume.minFreeSpace=10MiB", *(f"-{name}={port}" for name, port in self.ports.items())]
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        env["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        self.process = Process("s3", argv, env, self.folder / "log", cwd=self.folder)
        self.process.start()
        try:
            eventually(self._make_bucket, lambda: self.process.logs()[-3000:])
            eventually(self._takes_objects, lambda: self.process.logs()[-3000:])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        for name, port in self.ports.items():  # no flag moves these sockets
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)  # noqa: S108

    def settings(self, prefix):
        keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET}
        return {"url": f"s3://{BUCKET}/{prefix}", "endpoint": self.endpoint, **keys}

    def _make_bucket(self):
        with suppress(httpx.TransportError):
            address = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/{BUCKET}/"
            return httpx.post(address, trust_env=False).is_success

    def _takes_objects(self):
        with suppress(StoreFailed):
            for name in ("first", "second"):
                Bucket(StoreSettings(**self.settings("ready"))).put(name, b"content")
            return True
