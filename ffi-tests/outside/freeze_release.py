"""Writes what a release promises into ffi-tests/released/VERSION: freeze_release.py VERSION

The folder already holds the release's program.c and program.cpp. It needs user namespaces, which give the traces a
host name and paths that say nothing of the machine.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import ranks
import support
import tracing
from support import BUILD, ROOT, run
from tracing import GPUTAP

#: The only folder that the traces name. It is private to the namespace, and empty when the answers are taken.
STAGE = Path("/mnt")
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
