"""Writes what a release promises into ffi-tests/released/VERSION: freeze_release.py VERSION

The folder already holds the release's program.c and program.cpp. It needs user namespaces, which give the traces a
host name and paths that say nothing of the machine.
"""

import importlib
import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import ranks
import support
import tracing
from support import BUILD, ROOT, run
from tracing import GPUTAP

#: The only folder that the traces name. It is private to the namespace, and empty when the answers are taken.
STAGE = Path("/mnt")
RELEASES = sorted((ROOT / "ffi-tests/released").glob("*/"))
COMMANDS = {"everything": ["memory"], "reported": ["memory"], "killed": [], "trimmed": ["memory"], "job": ["hang"]}


def facts(header: str) -> Iterator[tuple[str, str]]:
    """Each constant, size and offset, with how a later value must compare."""
    yield from ((name, "==") for name in re.findall(r"^#define (GPUTAP_\w+) \S", header, re.M))
    for name in re.findall(r"^typedef \w+ (\w+);", header, re.M):
        yield f"sizeof({name})", "=="
    for name, body in re.findall(r"^typedef struct (\w+) \{(.*?)^\}", header, re.M | re.S):
        yield f"sizeof({name})", ">="
        for declaration in body.split(";")[:-1]:
            named = re.search(r"\(\*(\w+)\)", declaration) or re.search(r"(\w+)(\[\d+\])?$", declaration)
            assert named, declaration
            yield f"offsetof({name}, {named[1]})", "=="
            yield f"sizeof((({name} *)0)->{named[1]})", "=="


def abi() -> str:
    header = re.sub(r"//.*|/\*(?s:.*?)\*/", "", (ROOT / "include/gputap.h").read_text())
    source, asked = STAGE / "facts.c", list(facts(header))
    prints = "".join(f'printf("%lld\\n", (long long)({fact}));\n' for fact, _ in asked)
    source.write_text(f"#include <gputap.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
    values = run([support.compile_c(source, STAGE / "facts", f"-I{ROOT}/include", cuda=None)]).stdout.split()
    lines = [f"PIN({fact} {holds} {value});" for (fact, holds), value in zip(asked, values, strict=True)]
    declared = re.findall(r"^(?:typedef \w+ \(\*|(?:GputapStatus |const char \*)gputap)[^;]*;", header, re.M)
    preface = ["/* Sizes and offsets on 64-bit Linux. A declaration that has changed conflicts with the one here. */"]
    preface += ["#define PIN(fact) _Static_assert(fact, #fact)"]
    return "\n".join([*preface, *lines, *(" ".join(text.split()) for text in declared), ""])


def flags() -> Iterator[str]:
    for command in re.findall(r"^  ([a-z]+)  ", run([GPUTAP, "--help"]).stdout, re.M):
        if command != "help":
            found = re.findall(r"^ +(?:(-\w), )?(--[a-z-]+)", run([GPUTAP, command, "--help"]).stdout, re.M)
            yield f"{command}: {' '.join(flag for pair in found for flag in pair if flag)}\n"


def variables() -> Iterator[str]:
    """Those that the manual has, by who reads them."""
    manual = set(re.findall(r"GPUTAP_\w+", "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))))

    def quoted(*patterns: str) -> set[str]:
        texts = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
        return manual.intersection(name for text in texts for name in re.findall(r'"(GPUTAP_\w+)"', text))

    library = (f"src/{part.name}/**/*.rs" for part in (ROOT / "src").iterdir() if part.name not in ("cli", "sim"))
    readers = {
        "run": set(re.findall(r"\[env: (GPUTAP_\w+)", run([GPUTAP, "run", "--help"]).stdout)),
        "library": quoted(*library),
        "simulator": quoted("src/sim/**/*.rs"),
        "python": quoted("python/**/*.py"),
    }
    yield from (f"{reader}: {name}\n" for reader, names in readers.items() for name in sorted(names))


def metrics() -> Iterator[str]:
    """Each row of the manual's table, as a name and its further labels."""
    table = (ROOT / "docs/live.md").read_text().split("| Metric, after `gputap_` |")[1].split("\n\n")[0]
    for names, labels in re.findall(r"^\| (`[^|]*)\|([^|]*)\|", table, re.M):
        yield from (" ".join([name, *re.findall(r"\w+", labels)]) + "\n" for name in re.findall(r"\w+", names))


def calls(name: str, function: Callable[..., object]) -> Iterator[str]:
    """A line for what a call must give, and one for each thing that it may, so that a new option changes none."""
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given]
    yield f"{name}{inspect.Signature([each for each in plain if each.default is each.empty])}\n"
    for place, each in enumerate(plain):
        if each.default is not each.empty:
            yield f"{name} takes {each}{'' if each.kind is each.KEYWORD_ONLY else f' at {place}'}\n"


def python_api() -> Iterator[str]:
    sys.path.insert(0, str(ROOT / "python"))
    modules = [importlib.import_module(name) for name in ("gputap", "gputap.pytorch")]
    sys.path.pop(0)
    for name, value in ((f"{it.__name__}.{name}", getattr(it, name)) for it in modules for name in it.__all__):
        if isinstance(value, type) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}\n" for base in value.__bases__)
            continue
        yield from calls(name, value)
        for method in ("__call__", "__enter__", "__exit__"):
            if method in vars(value):
                yield from calls(f"{name}.{method}", vars(value)[method])


def parquet(release: Path, scratch: Path) -> Iterator[str]:
    """The columns, and the kinds and classes that the release's traces give."""
    for trace in (release / "traces").glob("*/"):
        run([GPUTAP, "export", "--format", "parquet", "-o", scratch / f"{trace.name}.parquet", trace])
    columns, kinds = support.in_duckdb(
        scratch, "describe from '*.parquet'", "select distinct kind, class from '*.parquet' order by all"
    )
    yield from (f"column {column['column_name']} {column['column_type']}\n" for column in columns)
    yield from (f"row {row['kind']} {row['class'] or 'null'}\n" for row in kinds)


def freeze_names(release: Path, scratch: Path) -> None:
    pins = {"variables": variables(), "metrics": metrics(), "python": python_api()}
    for name, lines in (pins | {"parquet": parquet(release, scratch)}).items():
        (release / f"{name}.txt").write_text("".join(lines))


def lost(release: Path, pins: str, today: Iterable[str]) -> set[str]:
    """The lines of one of a release's files that no longer hold."""
    return set((release / pins).read_text().splitlines(keepends=True)).difference(today)


def workload(name: str, *flags: str) -> Path:
    return support.compile_c(support.WORKLOADS / f"{name}.c", STAGE / name, *(flags or ["-lcuda"]))


def record_job() -> None:
    """Three ranks, of which the last never enters the second collective. Each is paused once."""
    folder = STAGE / "live"

    def steps(rank: int) -> str:
        then = "stall" if rank == 2 else "allreduce:64 sync"
        return f"init gemm allreduce:1024 sync say:1 listen gemm {then}"

    def env(rank: int) -> dict[str, str]:
        return ranks.torchrun(rank, 3) | {"GPUTAP_PROGRESS_MARKS": "on"}

    with ranks.start(ranks.program(workload), folder, 3, steps, env) as job:
        assert [job.hear(rank) for rank in range(3)] == [1, 1, 1]
        for command in ("pause", "resume"):
            run([GPUTAP, command, folder / "trace"])
        for rank in range(3):
            job.tell(rank)
        time.sleep(13)
        run([GPUTAP, "snapshot", "-o", STAGE / "job/trace", folder / "trace"])


def record_traces() -> None:
    simulated = {"LD_LIBRARY_PATH": str(shutil.copytree(support.SIM, STAGE / "sim"))}
    os.environ["XDG_CACHE_HOME"] = str(STAGE / "cache")
    run([workload("every_call"), "link"], simulated | tracing.preloaded(STAGE / "everything", "cupti"))
    tracing.gputap_run(STAGE / "killed", [workload("endings"), "killed"], expect=-signal.SIGKILL)
    steps = "init loop:40 gemm allreduce:16 sync sleep:100 next".split()
    tracing.gputap_run(STAGE / "trimmed", [ranks.program(workload), "job", "0", "1", *steps], None, "--keep", "1s")
    record_job()


def freeze(release: Path) -> None:
    shutil.copytree(ROOT / "include", release / "include")
    (release / "abi.h").write_text(abi())
    (release / "flags.txt").write_text("".join(flags()))
    for library in ("libgputap.so", "libgputap_preload.so"):
        public = sorted(name for name in support.exports(BUILD / library) if not name.startswith("gputap_"))
        (release / f"{library}.symbols").write_text("".join(f"{name}\n" for name in public))
    for source, folder in (("program.cpp", STAGE / "other"), ("program.c", STAGE / "reported")):
        link = [f"-I{release}/include", f"-L{BUILD}", "-lgputap", f"-Wl,-rpath,{BUILD}"]
        program = support.compile_c(release / source, STAGE / "program", *link, cuda=None)
        folder.mkdir()
        os.chdir(folder)
        (release / f"{source}.txt").write_text(run([program]).stdout)
    record_traces()
    for name in COMMANDS:
        shutil.copytree(STAGE / name / "trace", release / "traces" / name, ignore=shutil.ignore_patterns(".*", "*.run"))
    os.chdir(release / "traces")
    for program in STAGE.iterdir():
        if program.is_file():
            program.unlink()
    for name, commands in COMMANDS.items():
        for command in ["report", *commands]:
            Path(f"{name}.{command}.json").write_text(run([GPUTAP, command, "--json", name], expect=None).stdout)
    freeze_names(release, STAGE)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if os.environ.get("GPUTAP_STACK_DEPTH") == "1" and os.uname().nodename == "node0":
        return freeze(ROOT / "ffi-tests/released" / sys.argv[1])
    script = f'hostname node0 && mount -t tmpfs none {STAGE} && GPUTAP_STACK_DEPTH=1 exec "$@"'
    apart = ["unshare", "--map-root-user", "--uts", "--mount", "sh", "-c", script, "sh"]
    subprocess.run([*apart, sys.executable, *sys.argv], check=True)


if __name__ == "__main__":
    main()
