"""An audit hook for the cluster tests' processes, which rejects and logs any non-loopback address."""

import os
import sys
from pathlib import Path


def reject_non_loopback_addresses(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
        if host not in ("127.0.0.1", "::1"):  # urllib3 binds ::1 at import, to detect IPv6
            Path(os.environ["REJECTED_ADDRESS_LOG"]).write_text(f"{event} {host!r}")
            raise PermissionError(f"{host!r} is not the loopback address")


sys.addaudithook(reject_non_loopback_addresses)
