"""What the page answers and how it is handled, in Chromium and in Firefox, opened as a file."""

import importlib.util
import re
from typing import NamedTuple

import pytest
from support.browser import find_chromium
from support.command_line import run_source, write_script
from support.tabs import chromium_tab, find_firefox, firefox_tab

GIB = 1 << 30
UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1.0}
TIMELINE = "#timeline canvas"
#: From the top of the timeline to the middle of the first stream's row.
STREAM_ROW = 24 + 36 + 18


class Page(NamedTuple):
    path: object
    report: dict


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "firefox":
        if find_firefox() is None:
            pytest.skip("needs Firefox on PATH")
        opening = firefox_tab(tmp_path_factory.mktemp("profile"))
    else:
        pytest.importorskip("playwright", reason="needs playwright, from the dev extra")
        if find_chromium() is None:
            pytest.skip("needs Chromium on PATH")
        opening = chromium_tab()
    with opening as opened:
        yield opened


def page_of(tmp_path_factory, source, *flags, files=()):
    folder = tmp_path_factory.mktemp("page")
    for name, text in dict(files).items():
        write_script(folder, text, name)
    done = run_source(folder, source, "--html", "page.html", *flags)
    return Page(folder / "page.html", done.report)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    source = """
        import sys, time, torch
        from torch import nn
        sys.path.append("site-packages")
        from coach import train
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.LayerNorm(2048)
                self.mlp = nn.Sequential(nn.Linear(2048, 2048), nn.GELU())
            def forward(self, x):
                return x + self.mlp(self.norm(x))
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(*[Block() for _ in range(4)])
                self.add_module("<img src=x>", nn.Linear(2048, 16384))
            def forward(self, x):
                return getattr(self, "<img src=x>")(self.layers(x))
        def slowly(batch):
            time.sleep(0.1)
            return batch
        net, kept = Net().cuda(), []
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in torch.utils.data.DataLoader(range(6), collate_fn=slowly):
            scores = net(torch.randn(4096, 2048, device="cuda"))
            train(scores, optimizer)
            kept.append(scores.detach())
    """
    coach = """
        def train(scores, optimizer):
            scores.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    return page_of(tmp_path_factory, source, files={"site-packages/coach.py": coach})


@pytest.fixture(scope="module")
def exhausted(tmp_path_factory):
    """The GPU that fails is not the fullest."""
    source = """
        import cupy as cp
        def table():
            return cp.zeros(4 << 30, "uint8")
        large = cp.zeros(16 << 30, "uint8")
        first = table()
        with cp.cuda.Device(1):
            second = table()
            cp.zeros(40 << 30, "uint8")
    """
    return page_of(tmp_path_factory, source, "--gpu", "l4", "--gpus", 2)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Three long kernels, a wait in cudaFree, and then a longer time with no launch."""
    source = """
        import cupy as cp
        import left.util, right.util
        a = cp.empty(1 << 28, "float32")
        left.util.work(a)
        right.util.work(a)
        a -= 1
        del a
        cp.get_default_memory_pool().free_all_blocks()
        event = cp.cuda.Event()
        for _ in range(3000): event.record()
    """
    files = {
        "left/util.py": "def work(a):\n    a += 1",
        "right/util.py": "def work(a):\n    a *= 2",
    }
    return page_of(tmp_path_factory, source, files=files)


def seconds_in(text):
    return [float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) (µs|ms|s)\b", text)]


def painted(tab, selector, color):
    """The box around the canvas's pixels that have one of the page's colours."""
    return tab.each(
        selector,
        f"""{{
            const hex = getComputedStyle(e).getPropertyValue("--{color}").trim();
            const wanted = [1, 3, 5].map((n) => parseInt(hex.slice(n, n + 2), 16));
            const {{ data }} = e.getContext("2d").getImageData(0, 0, e.width, e.height);
            const box = {{ left: 1e9, right: -1, top: 1e9, bottom: -1 }};
            for (let n = 0; n < data.length / 4; n++) {{
              if (data[4 * n + 3] < 255 || wanted.some((v, c) => data[4 * n + c] !== v)) continue;
              const [x, y] = [n % e.width, Math.floor(n / e.width)];
              [box.left, box.right] = [Math.min(box.left, x), Math.max(box.right, x)];
              [box.top, box.bottom] = [Math.min(box.top, y), Math.max(box.bottom, y)];
            }}
            return box;
        }}""",
    )


def test_it_leads_with_the_answer(tab, training):
    tab.open(training.path)
    step, (device,) = training.report["step"], training.report["devices"]
    fits, speed, bound = tab.texts("header .answer")
    assert f"{device['margin']['spare_bytes'] / GIB:.2f} GiB to spare" in fits
    assert seconds_in(speed) == pytest.approx([step["seconds"]], rel=0.01)
    assert f"{4096 / step['seconds']:,.0f} samples/s" in speed and "peak flops" in speed
    assert bound.startswith("Bound by arithmetic")
    phases = tab.texts(".halves table:first-child tbody tr")
    assert [each.split()[0] for each in phases] == ["forward", "backward", "optimizer"]
    assert sum(seconds_in(" ".join(phases))) == pytest.approx(step["seconds"], rel=0.01)
    assert "GiB" in phases[1]


def test_growth_the_peak_and_data_loading_are_told(tab, training):
    tab.open(training.path)
    assert tab.text("h1") == "The program runs, but its memory grows each step"
    assert "grows by 256.00 MiB each step" in tab.text(".finding.warning .message")
    assert "kept.append(scores.detach())" in tab.text(".finding.warning .marked")
    (peak,) = [each for each in tab.texts(".card > p") if each.startswith("The peak is")]
    assert "in step 6, " in peak
    end, step = training.report["predicted_seconds"], training.report["step"]["seconds"]
    assert end - step < seconds_in(peak)[0] < end
    assert "would starve the GPU" in tab.text("header")
    batches, workers, loading, _ = tab.texts(".card .figures .value")
    assert (batches, workers) == ("6", "0") and seconds_in(loading)[0] >= 0.5


def test_the_steady_step_is_marked_and_zoomed_to(tab, training):
    tab.open(training.path)
    step, end = training.report["step"]["seconds"], training.report["predicted_seconds"]

    def marked_share():
        (box,) = painted(tab, TIMELINE, "step")
        return (box["right"] - box["left"]) / (tab.box(TIMELINE)["width"] - 104)

    assert marked_share() == pytest.approx(step / end / 1.02, abs=0.01)
    tab.click("#show-step")
    assert marked_share() > 0.9
    zoomed = tab.text("#timeline output")
    tab.press("0")
    assert tab.text("#timeline output") == ""
    tab.press("s")
    assert tab.text("#timeline output") == zoomed
    tab.press("0")
    tab.click("[data-device] [data-zoom=step]")
    assert tab.text("#timeline output") == zoomed


def test_the_tree_folds_like_layers_and_opens(tab, training):
    tab.open(training.path)
    assert tab.texts(".tree code") == ["Net", "layers", "<img src=x>"]
    for _ in range(2):
        tab.click(".tree details:not([open]) > summary")
    names = ["layers.0-3", "layers.0-3.norm", "layers.0-3.mlp", "layers.0-3 itself"]
    assert tab.texts(".tree code")[2:-1] == names and tab.texts("img") == []
    mlp = next(each for each in tab.texts(".module") if each.startswith("layers.0-3.mlp"))
    members = [each for each in training.report["modules"] if each["name"].endswith(".mlp")]
    sums = [sum(each[f"{phase}_seconds"] for each in members) for phase in ("forward", "backward")]
    assert len(members) == 4 and seconds_in(mlp) == pytest.approx(sums, rel=0.01)
    # Each of four GELUs saves its input, of 4096 x 2048 floats.
    assert "128.00 MiB" in mlp


def test_the_users_line_comes_before_the_librarys(tab, training):
    tab.open(training.path)
    both = "program.py:26 train(scores, optimizer) coach.py:2 scores.sum().backward()"
    assert both in tab.texts("td.line")
    tab.click("#show-step")
    box = tab.box(TIMELINE)
    tab.point(box["x"] + 104 + 0.7 * (box["width"] - 104), box["y"] + STREAM_ROW)
    assert both in tab.text("#tooltip")


def test_the_shortfall_counts_the_context_on_the_gpu_that_failed(tab, exhausted):
    tab.open(exhausted.path)
    device = exhausted.report["devices"][1]
    free = (device["memory_bytes"] - device["margin"]["context_bytes"]) / GIB - 4
    lack = f"asks for 40.00 GiB with {free:.2f} GiB free, and is {40 - free:.2f} GiB short"
    assert lack in tab.text("header") and lack in tab.text(".finding.error")
    assert "Peak memory, cuda:1 4.00 GiB" in tab.text("header .figures")


def test_gpus_share_a_scale_and_colours(tab, exhausted):
    tab.open(exhausted.path)
    assert "one scale" in tab.text("main")
    entry = "[e.innerText, e.firstChild.style.background]"
    colours = [dict(tab.each(f"[data-device='{n}'] .legend span", entry)) for n in (0, 1)]
    shared = colours[1]["program.py:3"]
    assert colours[0]["program.py:3"] == shared != colours[0]["program.py:4"]
    boxes = painted(tab, "[data-device] canvas", shared.removeprefix("var(--").rstrip(")"))
    first, second = (each["bottom"] - each["top"] for each in boxes)
    assert first == pytest.approx(second, abs=2) and first > 10


def test_no_flag_can_cover_the_capacity(tab, exhausted):
    tab.open(exhausted.path, 390)
    legend = "[data-device='1'] .legend"
    assert "the GPU's 21.99 GiB, less" in tab.text(legend)
    assert tab.box(legend)["top"] >= tab.box("[data-device='1'] canvas")["bottom"]


def test_time_by_line_has_every_line_and_tells_files_apart(tab, plain):
    tab.open(plain.path)
    rows = tab.texts(".wide tbody tr")
    (recording,) = [each for each in rows if each.startswith("program.py:10")]
    assert recording.endswith("launches nothing") and seconds_in(recording)[0] > 1e-3
    assert rows[0] == recording
    places = {each.split()[0] for each in rows}
    assert {"left/util.py:2", "right/util.py:2"} <= places
    assert "Purpose" not in tab.text("main")


def test_the_keyboard_inspects_bars(tab, plain):
    tab.open(plain.path)
    assert {"Enter", "Shift+→", "↑", "Esc", "0"} <= set(tab.texts("kbd"))
    tab.reach(TIMELINE)
    tab.each(TIMELINE, "e.focus()")

    def after(*keys):
        for key in keys:
            tab.press(key)
        return tab.text("#tooltip")

    assert "left/util.py:2 a += 1" in after("Enter")
    assert "right/util.py:2 a *= 2" in after("Shift+ArrowRight")
    assert "right/util.py:2" in after("+", "+", "+", "+", "+")
    assert "program.py:6 a -= 1" in after("Shift+ArrowRight")
    # The host is in cudaFree meanwhile.
    assert "program.py:8 cp.get_default_memory_pool()" in after("ArrowUp")
    assert after("Escape") == ""
    tab.reach("[data-device] canvas")
    tab.each("[data-device] canvas", "e.focus()")
    assert after("0", "Enter").startswith("1.00 GiB allocated")
    assert after("Shift+ArrowRight").startswith("0 B allocated")


def test_a_tooltip_follows_a_keyboard_zoom_or_pan(tab, plain):
    tab.open(plain.path)
    box = tab.reach(TIMELINE)
    tab.click_at(box["x"] + 110, box["y"] + STREAM_ROW)
    assert "a += 1" in tab.text("#tooltip")
    tab.press("+")
    assert "a += 1" not in tab.text("#tooltip")
    for _ in range(3):
        tab.press("ArrowLeft")
    assert "a += 1" in tab.text("#tooltip")


def test_on_a_phone(tab, plain):
    tab.open(plain.path, 390)
    box = tab.reach(TIMELINE)
    x, y = box["x"] + 80, box["y"] + STREAM_ROW
    tab.touch((x, y), (x + 2, y + 1))
    assert "a += 1" in tab.text("#tooltip")

    button = tab.box("#timeline [data-zoom=in]")
    tab.touch((button["x"] + 10, button["y"] + 10))
    assert (zoomed := tab.text("#timeline output")) and tab.text("#tooltip") == ""
    assert (tab.box("#timeline [data-zoom=in]"), tab.box(TIMELINE)) == (button, box)
    tab.touch((x, y), (x + 40, y), (x + 80, y))
    assert tab.text("#timeline output") != zoomed

    label, figure = tab.box(".wide td.line"), tab.box(".wide td.number")
    tab.each(".wide", "e.scrollLeft = 1000")
    assert tab.box(".wide td.number")["x"] < figure["x"] - 50
    assert tab.box(".wide td.line")["x"] == pytest.approx(label["x"], abs=1)


def test_a_training_page_fits_a_phone(tab, training):
    tab.open(training.path, 390)
    tab.each("details", "e.open = true")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
