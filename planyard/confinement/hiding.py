"""Hides the yard's own files, and the sockets by which a command could have another program act for it.

A read-only mount does not stop a connection to a socket.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from planyard import plan_access
from planyard.confinement.view import View
from planyard.home import Home

_SOCKETS = (
    # The desktop's bus, the user's systemd, and rootless containers
    "/run/user/{uid}",
    "$XDG_RUNTIME_DIR",
    *("/run/dbus", "/run/systemd/private"),
    *("/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman", "~/.docker/run", "~/.docker/desktop"),
    *("/run/libvirt", "/run/snapd.socket", "/var/snap/lxd/common/lxd/unix.socket", "/var/lib/incus/unix.socket"),
    *("/tmp/tmux-{uid}", "$TMUX_TMPDIR/tmux-{uid}", "/run/screen", "~/.screen", "/tmp/.X11-unix"),  # noqa: S108
)
# These variables override tables of the config, which may hold passwords.
_OF_THE_CONFIG = ("PLANYARD_WEBHOOKS", "PLANYARD_RESOURCES", "PLANYARD_STORE")


def hide_yard(view: View, home: Home) -> None:
    for path in (home.path, *(_real(each) for each in (home.run, home.config, home.store_link))):
        if path == home.path or not path.is_relative_to(home.path):
            view.hide(path)


def hide_sockets(view: View, writable: Sequence[Path]) -> None:
    """Hide the sockets that are known to start programs, but for those that `writable` names."""
    spelt = (os.path.expanduser(os.path.expandvars(each.format(uid=os.getuid()))) for each in _SOCKETS)
    for path in {_real(each) for each in spelt if os.path.isabs(each)}.difference(writable):
        # Some machines set XDG_RUNTIME_DIR to /tmp or the home folder, which must stay.
        if path.parent != path.parent.parent and not _real(os.path.expanduser("~")).is_relative_to(path):
            view.hide(path)


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if name not in plan_access.WITHHELD and not name.upper().startswith(_OF_THE_CONFIG)
    }


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
