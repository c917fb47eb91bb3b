"""The commands of docs/recipes.md, under the real torchrun."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
from steering import top, until
from support import BUILD, ROOT, WORKLOADS, installed, run

# torchrun's store listens on every interface, so it gets a network of its own that has loopback alone.
ISOLATED = ["unshare", "--map-root-user", "--net", sys.executable, WORKLOADS / "loopback_only.py"]


def test_torchrun(tmp_path, monkeypatch):
    if run([*ISOLATED, "true"], expect=None).returncode:
        pytest.skip("skipped: this machine allows no network namespace")
    page = (ROOT / "docs/recipes.md").read_text().partition("## torchrun")[2]
    start, others = re.findall(r"```sh\n(.*?)```", page.replace("after 5m", "after 2s"), re.DOTALL)[:2]
    commands = {words[1]: words for words in map(shlex.split, others.splitlines())}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILD}:{installed('torch') / 'bin'}:{os.environ['PATH']}")
    (tmp_path / "train.py").symlink_to(WORKLOADS / "train_ranks.py")
    (tmp_path / "trace").mkdir()
    env, said = os.environ | {"GPUTAP_SIMULATE": "1", "CXX": "no-compiler"}, tmp_path / "said"

    with said.open("w") as err, subprocess.Popen([*ISOLATED, *shlex.split(start)], env=env, stderr=err) as job:
        try:
            until(lambda: job.poll() is not None or len(list(tmp_path.glob("trace/*.gputap"))) == 2, 240)
            assert job.poll() is None, said.read_text()
            until(lambda: [(it["rank"], it["state"]) for it in top(tmp_path)] == [(0, "running"), (1, "running")])
            assert "2 running" in run(commands.pop("top")).stdout
            assert "rank 0, rank 1: timing with cupti" in until(lambda: run(commands["time"], expect=None).stdout)
            del commands["time"]

            (tmp_path / "stall").touch()
            until(lambda: re.search(r"(?is)rank 1\b.* never entered.*kept a snapshot", said.read_text()))
            assert re.search(r"(?i)rank 1\b.* never entered", run(commands.pop("hang"), expect=3).stdout)
            run(commands.pop("snapshot"))
            kept = json.loads(run([*commands.pop("report"), "--json"]).stdout)["processes"]
            assert [(process["rank"], len(process["timing_windows"])) for process in kept] == [(0, 1), (1, 1)]
            assert (commands, job.poll()) == ({}, None)
        finally:
            job.send_signal(signal.SIGTERM)
    assert "traced 2 processes" in said.read_text()
