"""`gputap export --format html`, used in Chromium as a person would use it."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import support
from cli_support import gputap, kineto, only_process, real_trace, report

Page = Any
Open = Callable[..., Page]

# Counts what the next frame draws, by the name of the canvas's method, and keeps its texts.
SPY = """
window.drawn = {};
for (const name of ["fillRect", "fillText", "lineTo", "bezierCurveTo"]) {
  const real = CanvasRenderingContext2D.prototype[name];
  CanvasRenderingContext2D.prototype[name] = function (...given) {
    if (name === "fillRect" && given[2] === this.canvas.width && given[3] === this.canvas.height) {
      window.drawn = { fillRect: 0, fillText: 0, lineTo: 0, bezierCurveTo: 0, texts: [] };
    }
    drawn[name]++;
    if (name === "fillText") drawn.texts.push(given[0]);
    return real.apply(this, given);
  };
}
"""


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    [packages] = support.installed("readers").glob("lib/*/site-packages")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("skipped: chromium is not on PATH; run .ci/install readers")
    sys.path.append(str(packages))
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def open_page(browser: Any, tmp_path: Path) -> Iterator[Open]:
    """Exports a trace and opens its page. In the end, the page must have logged nothing and fetched nothing."""
    file, trouble = tmp_path / "page.html", []
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(120_000)
    page.add_init_script(SPY)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith((file.as_uri(), "blob:")) or trouble.append(request.url))

    def export_and_open(trace: Path, *flags: str) -> Page:
        gputap("export", "--format", "html", *flags, "-o", file, trace)
        page.goto(file.as_uri())
        page.wait_for_selector("#timeline[data-from]")
        return page

    yield export_and_open
    page.close()
    assert not trouble


def view(page: Page) -> tuple[float, float]:
    """The stretch that the timeline shows, in nanoseconds."""
    begin, end = page.locator("#timeline").evaluate("({dataset}) => [dataset.from, dataset.to]")
    return float(begin), float(end)


def span(page: Page) -> float:
    begin, end = view(page)
    return end - begin


def drawn(page: Page) -> dict[str, Any]:
    return dict(page.evaluate("new Promise((done) => requestAnimationFrame(() => done(window.drawn)))"))


def column(page: Page, heading: str) -> list[str]:
    index = page.locator("th").all_inner_texts().index(heading)
    return list(page.locator(f"td:nth-child({index + 1})").all_inner_texts())


def sort_by(page: Page, heading: str) -> list[str]:
    page.locator("th button", has_text=heading).click()
    return column(page, heading)


def test_a_real_traces_page_says_what_the_report_says(open_page: Open) -> None:
    trace = real_trace("bert-h100.json.gz")
    page, process = open_page(trace), only_process(trace)
    assert process["verdict"] and page.locator("#verdict p").all_inner_texts() == process["verdict"]
    titles = [finding["title"] for finding in process["findings"]]
    assert titles and page.locator(".finding .link").all_inner_texts() == titles
    assert "busy 7.9%" in page.inner_text("#devices") and "simulated" not in page.inner_text("body")
    frame = drawn(page)
    assert frame["bezierCurveTo"] == 61 and {"reserved ≤ 116 MiB", "allocated ≤ 96.6 MiB"} <= set(frame["texts"])

    counts = [kernel["count"] for kernel in process["kernels"]]
    assert column(page, "Count") == [str(count) for count in counts]
    assert sort_by(page, "Count") == [str(count) for count in sorted(counts, reverse=True)]
    assert sort_by(page, "Count") == [str(count) for count in sorted(counts)]
    page.fill("#filter", "LAYER_NORM")
    assert column(page, "Count") == ["10"]
    page.click("td button")
    assert "layer_norm" in page.inner_text("#selected b") and span(page) < 20_000


def test_the_pointer_zooms_pans_and_selects(open_page: Open, tmp_path: Path) -> None:
    page = open_page(kineto(tmp_path / "in.json", "first", "second", "third"))
    page.locator("#timeline").scroll_into_view_if_needed()
    box, whole = page.locator("#timeline").bounding_box(), view(page)

    def point_at(ns: float) -> None:
        """On the stream's row, which is under the ruler and the device's title, and right of the tracks' names."""
        begin, end = view(page)
        page.mouse.move(box["x"] + 170 + (ns - begin) / (end - begin) * (box["width"] - 170), box["y"] + 56)

    def drag(begin: float, end: float) -> None:
        point_at(begin)
        page.mouse.down()
        point_at(end)
        page.mouse.up()

    drag(14_000, 14_000)
    assert (page.inner_text("#tip"), page.inner_text("#selected b")) == ("second\n2.00 µs", "second")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    drawn(page)
    begin, end = view(page)
    assert whole[0] < begin < 14_000 < end < whole[1]
    drag(14_000, 12_000)
    assert view(page) == pytest.approx((begin + 2000, end + 2000), abs=50)
    page.keyboard.down("Shift")
    drag(12_000, 16_000)
    page.keyboard.up("Shift")
    assert view(page) == pytest.approx((12_000, 16_000), abs=50)
    page.click("#fit")
    assert view(page) == whole


def test_the_keyboard_reaches_the_timeline_and_follows_arrows(open_page: Open, tmp_path: Path) -> None:
    page = open_page(kineto(tmp_path / "in.json", "first", "second", "third"))
    for _ in range(20):
        if page.evaluate("document.activeElement.id") != "timeline":
            page.keyboard.press("Tab")
    steps = [("ArrowRight", "second"), ("ArrowRight", "third"), ("l", "cudaLaunchKernel")]
    steps += [("ArrowLeft", "cudaLaunchKernel"), ("ArrowLeft", "cudaLaunchKernel"), ("ArrowUp", "first")]
    for key, name in steps:
        page.keyboard.press(key)
        assert page.inner_text("#selected b") == name
    assert "cudaLaunchKernel, 3.00 µs earlier" in page.inner_text("#selected")
    page.keyboard.press("Enter")
    assert view(page) == (1000, 7000)
    page.keyboard.press("w")
    page.keyboard.press("d")
    assert view(page) == (2500, 5500)


def test_each_rank_has_its_own_figures_and_filters_narrow_the_page(open_page: Open) -> None:
    trace = real_trace("two-ranks")
    page = open_page(trace)
    for index, process in enumerate(report(trace)["processes"]):
        page.select_option("#process", index=index)
        assert f"rank {index}" in page.inner_text("h1")
        assert page.locator("#verdict p").all_inner_texts() == process["verdict"]
        assert f"rank {index}" in next(text for text in drawn(page)["texts"] if "GPU" in text)
    flags = ("--rank", "0", "--to", "300ms")
    page, [process] = (
        open_page(trace, *flags),
        json.loads(gputap("report", "--json", *flags, trace).stdout)["processes"],
    )
    assert "filtered" in page.inner_text("#notes") and view(page)[1] < 400e6
    assert page.is_hidden("#process") and page.locator("#verdict p").all_inner_texts() == process["verdict"]


def test_a_finding_scrolls_to_its_device_which_stays_when_the_window_changes(open_page: Open) -> None:
    page = open_page(real_trace("tensorflow-gpu.xplane.pb"))
    assert "GPU 6" in page.locator(".finding").first.inner_text() and "▾ GPU 1" in drawn(page)["texts"]
    page.click(".finding")
    for width in (1280, 800, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        assert [text for text in drawn(page)["texts"] if "▾" in text] == ["▾ GPU 6", "▾ Host"]


def test_a_simulated_trace_says_so_in_light_and_dark(open_page: Open, tmp_path: Path) -> None:
    gputap("demo", "-o", tmp_path / "demo")
    page = open_page(tmp_path / "demo")
    assert "simulated" in page.title() and page.is_visible("#simulated")

    def is_dark() -> bool:
        drawn(page)
        return bool(
            page.locator("#timeline").evaluate("(it) => it.getContext('2d').getImageData(2, 2, 1, 1).data[0] < 99")
        )

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html.dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_a_trace_with_no_device_work_or_no_events_still_makes_a_page(open_page: Open, tmp_path: Path) -> None:
    for trace in (real_trace("no-gpu.json.gz"), kineto(tmp_path / "empty.json")):
        page = open_page(trace)
        assert page.locator("#verdict p").all_inner_texts() == only_process(trace)["verdict"]
        for key in ("ArrowDown", "l", "Enter", "w"):
            page.press("#timeline", key)
        assert span(page) > 0


def test_hostile_names_stay_text(open_page: Open, tmp_path: Path) -> None:
    markup = "</script><img src=x onerror=a()><!--<script>"
    trace = kineto(tmp_path / "in.json", markup, "__proto__", "a\u202e\x1b\n\t\0b", *[markup] * 200)
    document = json.loads(trace.read_text())
    host = {"name": markup, "pid": 9, "tid": 9}
    document["traceEvents"] += [
        host | {"ph": "X", "cat": "user_annotation", "ts": 0, "dur": 3000},
        *(host | {"ph": "M", "name": kind, "args": {"name": markup}} for kind in ("process_name", "thread_name")),
    ]
    trace.write_text(json.dumps(document | {"host_name": markup, "deviceProperties": [{"id": 0, "name": markup}]}))
    page = open_page(trace)
    first, *others = column(page, "Name")
    assert first == markup and others[0] == "__proto__" and re.fullmatch(r"a[ -~]+b", others[1])
    assert markup in page.inner_text("#devices") and markup in drawn(page)["texts"]
    for tab in page.locator("#tabs button").all():
        tab.click()
    page.click(".finding")
    page.press("#timeline", "ArrowRight")
    assert page.inner_text("#selected b") == markup
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def write_long_job(path: Path, launches: int, stall_after: int) -> Path:
    """Busy kernels, one every 100 µs, with memory records, and one stall of 20 s in a range."""
    with path.open("w") as out:
        out.write("[")
        for index in range(launches):
            kind, at = index % 7, index * 100 + (20_000_000 if index >= stall_after else 0)
            args = f'"args":{{"correlation":{index + 1},"stream":7}}'
            out.write(
                f'{{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":9,"tid":9,"ts":{at},"dur":5,{args}}},'
                f'{{"ph":"X","cat":"kernel","name":"k{kind}","pid":0,"ts":{at + 8},"dur":{93 + kind},{args}}},'
            )
            if index % 10 == 0:
                memory = f'"Device Type":1,"Device Id":0,"Bytes":1,"Total Allocated":{index % 1010 << 20}'
                out.write(f'{{"ph":"i","name":"[memory]","pid":9,"tid":9,"ts":{at},"args":{{{memory}}}}},')
        stall = {"ph": "X", "cat": "user_annotation", "name": "checkpoint", "pid": 9, "tid": 9}
        out.write(json.dumps(stall | {"ts": stall_after * 100, "dur": 19_999_990}) + "]")
    return path


def test_a_million_events_draw_as_few_and_zoom_sort_and_lead_to_a_finding(open_page: Open, tmp_path: Path) -> None:
    page = open_page(write_long_job(tmp_path / "in.json", 500_000, stall_after=400_000))
    assert (tmp_path / "page.html").stat().st_size < 10 << 20
    assert "500,000 kernels" in page.inner_text("#devices") and "allocated ≤ 1000 MiB" in drawn(page)["texts"]
    assert sort_by(page, "Name") == [f"k{kind}" for kind in range(7)]
    assert sort_by(page, "Total")[0] == "7.07 s" and column(page, "Name")[0] == "k6"

    page.click(".finding")
    begin, end = view(page)
    assert 35e9 < begin < 40e9 and 60e9 < end < 65e9 and "checkpoint" in drawn(page)["texts"]

    page.click("#fit")
    while (before := span(page)) > 2e6:
        page.click("#zoom-in")
        frame = drawn(page)
        assert span(page) == pytest.approx(before / 2) and frame["fillRect"] + frame["lineTo"] < 10_000
    assert {f"k{index}" for index in range(7)} <= set(frame["texts"]) and frame["bezierCurveTo"] >= 10
