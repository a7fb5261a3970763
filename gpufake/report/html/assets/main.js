// Draws the charts that the page has a place for.

function drawCharts(data) {
  const view = new View(data.end, data.step);
  const root = document.getElementById("timeline");
  const timeline = root && new TimelineChart(root, view, data);
  const ceiling = Math.max(...Object.values(data.memory).map(ceilingOf));
  for (const each of document.querySelectorAll("[data-device]")) {
    new MemoryChart(each, view, data.memory[each.dataset.device], ceiling);
  }
  for (const button of document.querySelectorAll("[data-race]")) {
    button.addEventListener("click", () => timeline.showRace(Number(button.dataset.race)));
  }
  document.getElementById("show-step")?.addEventListener("click", () => {
    view.showStep();
    timeline.reveal();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => view.redraw());
  addEventListener("scroll", () => view.inspect(view.probe?.pick ? view.probe : null));
  addEventListener("pointerdown", () => view.inspect(null), { capture: true });
  for (const chart of view.charts) chart.draw();
}

// In a notebook, the frame takes the page's height.
function fitFrame(frame) {
  const fit = () => (frame.style.height = `${document.body.offsetHeight + 1}px`);
  new ResizeObserver(fit).observe(document.body);
}

const chartData = JSON.parse(document.getElementById("data").textContent);
if (chartData) drawCharts(chartData);
if (window.frameElement) fitFrame(window.frameElement);
