"""Makes what was written to a file or a folder durable, on Linux and on macOS."""

import fcntl
import os
import sys

if sys.platform == "darwin":  # pragma: no cover

    def fsync(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # a plain fsync stops at the drive's cache there

else:

    def fsync(descriptor: int) -> None:
        os.fsync(descriptor)
