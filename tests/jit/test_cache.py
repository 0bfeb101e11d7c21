"""The cache key depends on every callee, and only on source that affects the machine code."""

import os
import subprocess
import sys

import pytest

from phydeme.jit.cache import CacheEntry
from phydeme.jit.fingerprint import compute_function_digest

CALLEE = '''
from phydeme.jit.decorators import inline, kernel

OFFSET = {offset}
OPTION_HELP = "{help_text}"


@inline
def add_offset(value):
    """{help_text}"""
    return value + OFFSET


@kernel
def scale_value(value):
    return {factor} * add_offset(value)
'''
CALLER = """
from phydeme.jit.decorators import kernel
{import_statement}


@kernel
def call_scale(value):
    return {call}(value)
"""
IMPORT_SPELLINGS = {
    "from package.callee import scale_value": "scale_value",
    "from package.callee import scale_value as renamed": "renamed",
    "from package.callee import *": "scale_value",
    "from .callee import scale_value": "scale_value",
    "from package import callee": "callee.scale_value",
    "import package.callee": "package.callee.scale_value",
    "import package.callee as alias": "alias.scale_value",
}
PROGRAM = """
from numba.core import event
from package.caller import call_scale

with event.install_recorder("numba:run_pass") as recorder:
    result = call_scale(1)
print(result, sum("native_lowering" in entry.data["name"] and entry.is_start for _, entry in recorder.buffer))
"""


def write_package(
    directory, import_statement="from package import callee", factor=2, offset=0, help_text="a"
):
    package = directory / "package"
    package.mkdir(parents=True, exist_ok=True)
    (package / "callee.py").write_text(CALLEE.format(factor=factor, offset=offset, help_text=help_text))
    caller = CALLER.format(import_statement=import_statement, call=IMPORT_SPELLINGS[import_statement])
    (package / "caller.py").write_text(caller)


def compute_caller_digest(directory, monkeypatch, **options):
    write_package(directory, **options)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(directory)
        try:
            return compute_function_digest(__import__("package.caller").caller.call_scale.function)
        finally:
            for name in "package", "package.caller", "package.callee":
                sys.modules.pop(name, None)


@pytest.mark.parametrize("import_statement", IMPORT_SPELLINGS)
def test_digest_depends_on_callees_and_constants_but_not_help_text(tmp_path, monkeypatch, import_statement):
    changes = {"none": {}, "help": {"help_text": "b"}, "callee": {"factor": 3}, "constant": {"offset": 1}}
    digests = {
        name: compute_caller_digest(tmp_path / name, monkeypatch, import_statement=import_statement, **change)
        for name, change in changes.items()
    }
    assert digests["help"] == digests["none"]
    assert len({digests["none"], digests["callee"], digests["constant"]}) == 3


def start_program(directory):
    environment = os.environ | {"PHYDEME_CACHE": str(directory / "cache")}
    command = [sys.executable, "-B", "-c", PROGRAM]
    return subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True)


def read_result_and_compile_count(process):
    return tuple(map(int, process.communicate(timeout=120)[0].split()))


def test_concurrent_processes_compile_once_and_recompile_only_after_a_code_change(tmp_path):
    write_package(tmp_path)
    outputs = [
        read_result_and_compile_count(process) for process in [start_program(tmp_path) for _ in range(3)]
    ]
    assert [result for result, _ in outputs] == [2, 2, 2]
    assert sum(compile_count for _, compile_count in outputs) == 4  # three kernels and the Python entry point
    write_package(tmp_path, help_text="another text")
    assert read_result_and_compile_count(start_program(tmp_path)) == (2, 0)
    write_package(tmp_path, offset=10)
    assert read_result_and_compile_count(start_program(tmp_path)) == (22, 4)


def test_a_corrupt_entry_is_a_cache_miss(tmp_path):
    cache_entry = CacheEntry("symbol")
    cache_entry.path = tmp_path / "symbol.pickle"
    cache_entry.save(b"machine code")
    assert cache_entry.load() == b"machine code"
    cache_entry.path.write_bytes(cache_entry.path.read_bytes().replace(b"machine", b"damaged"))
    assert cache_entry.load() is None
