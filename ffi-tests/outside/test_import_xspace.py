"""TensorFlow's real XSpace: whole, gzipped, in a folder and cut short."""

import gzip
from pathlib import Path

from cli_support import gputap, kineto, only_process, real_trace

NAME = "tensorflow-gpu.xplane.pb"


def test_streams_are_counted_and_derived_lines_are_not() -> None:
    process = only_process(real_trace(NAME))
    counts = {device["index"]: (device["kernels"], device["memcpys"]) for device in process["devices"]}
    assert counts == {1: (0, 19), 4: (665, 94), 6: (665, 113)}
    assert (process["calls"]["launch"], process["calls"]["memcpy"], process["dropped"]) == (1330, 226, 0)
    assert all(device["idle"]["unknown_ns"] == 0 for device in process["devices"])
    assert "GPU 6" not in gputap("report", "--device", "4", real_trace(NAME)).stdout


def test_it_is_known_by_its_content_and_preferred_to_the_json_beside_it(tmp_path: Path) -> None:
    (tmp_path / "anything").write_bytes(gzip.compress(real_trace(NAME).read_bytes(), 1))
    kineto(tmp_path / "host.trace.json", "gemm")
    assert only_process(tmp_path) == only_process(real_trace(NAME))


def test_a_cut_file_gives_its_whole_planes(tmp_path: Path) -> None:
    (tmp_path / NAME).write_bytes(real_trace(NAME).read_bytes()[:-200_000])
    process = only_process(tmp_path / NAME)
    assert [device["kernels"] for device in process["devices"]] == [0, 665, 0]
    assert process["ending"] == "cut_off" and "cut off" in process["warnings"][-1] and process["dropped"] > 0


def test_a_large_plane_with_no_room_to_wait_in_blames_the_temporary_folder(tmp_path: Path) -> None:
    def field(tag: int, value: bytes) -> bytes:
        length = bytes(len(value) >> shift & 127 | 128 for shift in (0, 7, 14, 21)) + b"\0"
        return bytes([tag << 3 | 2]) + length + value

    (tmp_path / NAME).write_bytes(field(1, field(2, b"/host:CPU") + field(3, field(4, bytes(1 << 20)) * 20)))
    said = gputap("report", tmp_path / NAME, env={"TMPDIR": tmp_path / "missing"}, expect=1).stderr
    assert f"a temporary file in {tmp_path}/missing failed" in said and "set TMPDIR" in said
