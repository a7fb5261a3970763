"""The page, as headless Chromium shows it."""

import os
from pathlib import Path

import pytest
from support.browser import chromium, find_chromium
from support.command_line import gpufake as command
from support.command_line import run, run_source

import gpufake
import gpufake.cupy as cp

RACE = Path(__file__).parents[2] / "examples" / "faulty" / "race.py"
NASTY = "</script><!--<script>\"'&amp;<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright", reason="needs playwright, from the dev extra")
    if find_chromium() is None:
        pytest.skip("needs Chromium on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Opens a file. Any error, dialog or request for anything else fails the test."""
    page, trouble, opened = browser.new_page(viewport={"width": 1000, "height": 2400}), [], []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url in opened or trouble.append(request.url))

    def go(path):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert trouble == []


def settle(page):
    """An event may be delivered in one frame, and drawn in the next."""
    for _ in range(2):
        page.evaluate("new Promise(requestAnimationFrame)")


def comes_true(page, condition):
    """For changes that reach the page some frames after the browser has accepted them."""
    return any(settle(page) or condition() for _ in range(100))


def tooltip_at(page, chart, share, y):
    """`share` is of the plot's width."""
    settle(page)
    box = page.locator(f"{chart} canvas").bounding_box()
    page.mouse.move(box["x"] + 104 + share * (box["width"] - 104), box["y"] + y)
    return page.inner_text("#tooltip") if page.is_visible("#tooltip") else ""


def row(index):
    return 24 + 36 * index + 18


def test_a_race_is_told_drawn_and_zoomed(tmp_path, visit):
    assert run(tmp_path, "--html", "page.html", RACE).ending == ("findings", 1)
    page = visit(tmp_path / "page.html")
    assert page.inner_text("h1") == "The program has 1 race"
    marked = page.locator(".finding.error .marked").all_inner_texts()
    assert "images -= 0.5" in marked[1] and "writes it on stream 1" in marked[1]
    assert "race.py:6: 128.00 MiB" in tooltip_at(page, "[data-device]", 0.9, 100)
    assert "reads it on stream 2" in tooltip_at(page, "#timeline", 0.9, row(3))

    def view():
        settle(page)
        drawings = "[...document.querySelectorAll('canvas')].map((each) => each.toDataURL())"
        return page.inner_text("#timeline output"), *page.evaluate(drawings)

    whole = view()
    assert tooltip_at(page, "#timeline", 0.95, row(1)) == ""
    assert "cupy_fill" in tooltip_at(page, "#timeline", 0.08, row(1))
    page.keyboard.down("Control")
    for _ in range(8):
        page.mouse.wheel(0, -50)
    page.keyboard.up("Control")
    zoomed = view()
    assert all(before != after for before, after in zip(whole, zoomed, strict=True))
    assert "cupy_fill" in tooltip_at(page, "#timeline", 0.95, row(1))
    page.mouse.down()
    tooltip_at(page, "#timeline", 0.5, row(1))
    page.mouse.up()
    assert view()[0] != zoomed[0]
    page.click("[data-race]")
    assert "writes it on stream 1" in tooltip_at(page, "#timeline", 0.25, row(2))
    page.keyboard.press("0")
    assert view() == whole

    page.emulate_media(color_scheme="dark")
    assert comes_true(page, lambda: view()[1] != whole[1])
    page.set_viewport_size({"width": 360, "height": 700})
    assert comes_true(page, lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("", "The program did no GPU work"),
        ("a = cp.empty(1000)", "The program runs and fits in memory"),
        ("cp.empty(1 << 40)", "The program runs out of memory on cuda:0"),
        ("cp.ones(3); os.kill(os.getpid(), 15)", "The run was interrupted at program.py:2"),
        ("cp.ones(3); os.kill(os.getpid(), 9)", "The program fails"),
        ("os.execvp('true', ['true'])", "No verdict: the run's figures are missing"),
        ("cp.cuda.runtime.ipcGetMemHandle(0)", "No verdict: gpufake lacks something"),
    ],
)
def test_the_page_is_written_however_the_program_ends(tmp_path, visit, source, headline):
    done = run_source(tmp_path, f"import os, cupy as cp\n{source}", "--html", "page.html")
    page = visit(tmp_path / "page.html")
    assert page.inner_text("h1").startswith(headline)
    assert page.get_attribute("header", "data-status") == done.report["status"]


def test_names_and_source_stay_text(tmp_path, visit):
    (tmp_path / "k.cubin").write_bytes(b"\x7fELF")
    name = os.fsdecode(b"<img src=x>\"'<!--\xff.py")
    (tmp_path / name).write_text(
        "import cupy as cp\n"
        "a = cp.empty(1 << 26)\n"
        f"kernel = cp.RawModule(path='k.cubin').get_function({NASTY!r})\n"
        f"kernel((1 << 18,), (256,), (a,))  # {NASTY}\n"
        f"raise ValueError({NASTY!r} + '\\udcff\\0')  # \u202e\u2028 \N{SNAKE}\n",
        encoding="utf-8",
    )
    command(tmp_path, "run", "--html", "page.html", name, NASTY, errors="replace")
    page = visit(tmp_path / "page.html")
    assert page.inner_text("h1").startswith("The program fails at <img src=x>")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    assert page.title() == f"<img src=x>\"'<!--\\udcff.py {NASTY}: error"
    assert page.inner_text(".finding.error .message") == NASTY + r"\udcff\x00"
    assert "\\u202e\\u2028 \N{SNAKE}" in page.inner_text(".finding.error .marked")
    tooltip = tooltip_at(page, "#timeline", 0.9, row(1))
    assert tooltip.startswith(NASTY) and "<!--\\udcff.py:4" in tooltip
    assert page.locator("img").count() == 0


def test_reports_in_a_notebook_keep_to_themselves(tmp_path, visit):
    cells = []
    for records in (True, True, False):
        with gpufake.Machine() as machine:
            if records:
                machine.record_timeline(trace=False)
            cp.ones(1 << 20) + 1
        cells.append(machine.report()._repr_html_())
    path = tmp_path / "notebook.html"
    style = '<meta charset="utf-8"><style>h1 { display: none }</style>'
    path.write_text(f"{style}<p>text</p>{''.join(cells)}", encoding="utf-8")
    page = visit(path)
    first, second, plain = frames = page.frames[1:]
    assert all(frame.is_visible("h1") for frame in frames)
    assert page.evaluate("getComputedStyle(document.querySelector('p')).marginTop") == "16px"
    first.click("#timeline [data-zoom=in]")
    first.wait_for_function("() => document.querySelector('output').textContent")
    assert second.inner_text("#timeline output") == ""
    assert first.evaluate("innerHeight >= document.body.offsetHeight")
    assert plain.locator("canvas").count() == 0
    assert "record_timeline()" in plain.inner_text("main")
    assert "16.00 MiB" in plain.inner_text("header")


def test_a_page_with_nearly_the_most_spans_is_under_5_mb(tmp_path):
    """Past this point a longer run only merges. benchmarks/html_report.py runs a million."""
    with gpufake.Machine() as machine:
        machine.record_timeline(trace=False)
        a = cp.empty(1 << 30)
        for _ in range(24_000):
            a = a + 1
    machine.report().write_html(tmp_path / "page.html")
    assert 0.5e6 < (tmp_path / "page.html").stat().st_size < 5e6


def test_two_outputs_cannot_share_a_file(tmp_path):
    done = command(tmp_path, "run", "--report", "out", "--html", "./out", RACE)
    assert done.returncode == 2 and "--report and --html name the same file" in done.stderr
