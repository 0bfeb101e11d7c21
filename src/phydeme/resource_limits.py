"""The memory and CPU time that this process may use."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from phydeme.errors import InputError

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def measure_available_memory() -> tuple[float, str]:
    """Return the available bytes and the source of the limit.

    The usage of other processes is not subtracted, since it varies.
    """
    process = psutil.Process()
    usage = process.memory_info()
    limits = [(psutil.virtual_memory().total - usage.rss, "the machine")]
    for directory in _list_cgroup_directories("memory"):
        for file_name in ("memory.max", "memory.limit_in_bytes"):  # cgroup versions 2 and 1
            with suppress(OSError, ValueError):  # "max" means no limit
                limit = int((directory / file_name).read_text())
                limits.append((limit - usage.rss, "the limit of this job or container"))
    if hasattr(process, "rlimit"):  # Linux and FreeBSD
        for resource, used_bytes, flag in (
            (psutil.RLIMIT_AS, usage.vms, "-v"),
            (psutil.RLIMIT_DATA, usage.data, "-d"),
        ):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append((limit - used_bytes, f"ulimit {flag}"))
    return min(limits)


def require_memory(required_bytes: int) -> None:
    available_bytes, limit_source = measure_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"this analysis needs about {required_bytes / 1e9:,.1f} GB of memory, and {limit_source} leaves "
            f"{max(available_bytes, 0) / 1e9:,.1f} GB. Use fewer --chains or --runs, less data, or more "
            "memory."
        )


def read_cpu_quota() -> float:
    """Return the CPU bandwidth limit of the job or container in cores, or infinity if there is none."""
    quotas = [math.inf]
    for directory in _list_cgroup_directories("cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # "max" means no limit in version 2, and -1 in version 1
                text = " ".join((directory / file_name).read_text() for file_name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas)


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the process's cgroup and its ancestors, since a scheduler limits the job and not its steps.

    psutil reads no cgroups, and joblib and Dask read only one level of them.
    """
    memberships = []
    with suppress(OSError):  # only Linux has the file
        memberships = [line.split(":", 2) for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines()]
    for _, controllers, cgroup in memberships:
        if controllers and controller not in controllers.split(","):
            continue
        mount_point = CGROUP_ROOT / controller if controllers else CGROUP_ROOT  # versions 1 and 2
        relative_path = PurePosixPath(cgroup.lstrip("/"))
        yield from (mount_point / level for level in (relative_path, *relative_path.parents))
