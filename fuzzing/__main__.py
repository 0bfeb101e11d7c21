"""Mutate the seed files, guided by coverage, and report each input that causes a fault.

Needs the extra `fuzz`. Exits with status 1 if there is a fault.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["phydeme"], enable_loader_override=False):
    from fuzzing.faults import find_fault
    from fuzzing.readers import READERS, SEED_DIRECTORY, copy_seeds

NUMBER_TOKENS = [
    *("0", "1", "2", "3", "-1", "0.5"),
    *("1e308", "1e999", "1e-320", "nan", "inf", "9" * 9, "9" * 20),
    *("²", "٣"),
]
SPECIAL_CHARACTERS = ["ß", "İ", "\xa0", "\x0c", "\x1f", "\u2028", "\ue000", "\t", "\n", *"'\"[](){},;:=.*-?#"]
TOKEN_PATTERN = re.compile(r"[^\W\d]+|\d+(?:\.\d+)?|\W")
LINE_PATTERN = re.compile(r".*\n")
FuzzTarget = Callable[[bytes], None]


def mutate_input(content: bytes, max_size: int, seed: int) -> bytes:
    """Mutate mainly tokens and lines, since most of libFuzzer's byte mutations fail the first validation."""
    rng = Random(seed)
    text = content.decode(errors="replace")
    if not text or rng.random() < 0.3:
        return atheris.Mutate(content, max_size)
    tokens = text.splitlines(keepends=True) if rng.random() < 0.2 else TOKEN_PATTERN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        index = rng.randrange(len(tokens))
        number_token = rng.choice(NUMBER_TOKENS)
        replacements = ["", tokens[index] * 2, rng.choice(tokens), rng.choice(SPECIAL_CHARACTERS)]
        if tokens[index][:1].isdigit():
            replacements += [number_token] * 6
        tokens[index] = rng.choice(replacements)
    return "".join(tokens).encode()[:max_size]


def run_libfuzzer(seed_name: str, target: FuzzTarget, duration_seconds: int, output_directory: Path) -> None:
    """This does not return: libFuzzer exits the process after `duration_seconds`."""
    seed_text = (SEED_DIRECTORY / seed_name).read_text("utf-8")
    corpus_directory = output_directory / "corpus" / seed_name
    corpus_directory.mkdir(parents=True, exist_ok=True)
    (corpus_directory / "seed").write_text(seed_text, "utf-8")
    tokens = {*seed_text.split(), *NUMBER_TOKENS, *SPECIAL_CHARACTERS}
    entries = sorted("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in tokens)
    dictionary_path = output_directory / "dictionary"
    dictionary_path.write_text("".join(f'"{entry}"\n' for entry in entries if len(entry) < 200))
    flags = [
        "-max_len=2000",
        "-len_control=0",
        f"-max_total_time={duration_seconds}",
        f"-dict={dictionary_path}",
        f"-artifact_prefix={output_directory / seed_name}.",
    ]
    atheris.Setup([seed_name, str(corpus_directory), *flags], target, custom_mutator=mutate_input)
    atheris.Fuzz()


def generate_repetitions(text: str) -> Iterator[str]:
    """Yield `text` with one token or line repeated many times, to detect superlinear running time."""
    visited_contexts = set()
    for pattern, repeat_count in (TOKEN_PATTERN, 30_000), (LINE_PATTERN, 3000):
        for match in pattern.finditer(text):
            context = text[match.start() - 2 : match.start()], match[0]
            if context not in visited_contexts:
                visited_contexts.add(context)
                yield text[: match.start()] + match[0] * repeat_count + text[match.end() :]


def fuzz_reader(seed_name: str, duration_seconds: int, output_directory: Path, work_directory: Path) -> None:
    """Run libFuzzer or, if `duration_seconds` is 0, the repetitions. Save one input for each fault."""

    def check_input(content: bytes) -> None:
        if fault := find_fault(work_directory / seed_name, content):
            fault_path = output_directory / f"{seed_name}.fault.{fault}"
            if not fault_path.exists():
                fault_path.write_bytes(content)

    os.chdir(work_directory)  # the paths in a parmfile are also resolved against the current directory
    log_descriptor = os.open(output_directory / f"{seed_name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log_descriptor, sys.stderr.fileno())
    if duration_seconds:
        run_libfuzzer(seed_name, check_input, duration_seconds, output_directory)
    for text in generate_repetitions((SEED_DIRECTORY / seed_name).read_text("utf-8")):
        check_input(text.encode())


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzzing", description=__doc__)
    parser.add_argument("seeds", nargs="*", default=list(READERS), help="files in seeds/; by default all")
    parser.add_argument("--seconds", type=int, default=20, help="the duration for each seed file")
    parser.add_argument(
        "--stretch", action="store_true", help="repeat each token and line of a seed file, and do not mutate"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("fuzzed"), help="directory for faults and the corpus"
    )
    arguments = parser.parse_args()
    duration_seconds = 0 if arguments.stretch else arguments.seconds
    output_directory = arguments.out.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    exit_status = 0
    for seed_name in arguments.seeds:
        for stale_path in output_directory.glob(f"{seed_name}.fault.*"):
            stale_path.unlink()
        READERS[seed_name](
            SEED_DIRECTORY / seed_name
        )  # so that its lazy imports do not count towards the timeout
        with TemporaryDirectory() as work_directory:
            if os.fork() == 0:  # in a child process, a crash in htslib affects only this reader
                fuzz_reader(seed_name, duration_seconds, output_directory, copy_seeds(Path(work_directory)))
                os._exit(0)
            wait_status = os.wait()[1]
        faults = [path.name.partition(".fault.")[2] for path in output_directory.glob(f"{seed_name}.fault.*")]
        if wait_status:
            faults.append(f"the process crashed, see {seed_name}.log")
        log_text = (output_directory / f"{seed_name}.log").read_text(errors="replace")
        count_text = "".join(f"{count} inputs, " for count in re.findall(r"Done (\d+) runs", log_text))
        print(f"{seed_name}: {count_text}{'; '.join(faults) or 'no fault'}", flush=True)
        if faults:
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
