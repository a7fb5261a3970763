// A chart's buttons, keys, mouse and fingers.

const TAP_PIXELS = 6; // A press that moves no further than this is a tap, and not a drag.

function listenToButtons({ root, view }) {
  const zooms = {
    in: () => view.zoom(2), out: () => view.zoom(0.5), reset: () => view.zoom(0),
    step: () => view.showStep(),
  };
  for (const button of root.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", zooms[button.dataset.zoom]);
  }
}

function listenToKeys(chart) {
  const { canvas, view } = chart;
  const zoomIn = () => view.zoom(2, chart.anchor);
  const keys = {
    "+": zoomIn, "=": zoomIn, "-": () => view.zoom(0.5, chart.anchor), 0: () => view.zoom(0),
    s: () => view.showStep(),
    ArrowLeft: ({ shiftKey }) => (shiftKey ? chart.movePick(-1, 0) : view.pan(-0.2)),
    ArrowRight: ({ shiftKey }) => (shiftKey ? chart.movePick(1, 0) : view.pan(0.2)),
    ArrowUp: () => chart.movePick(0, -1), ArrowDown: () => chart.movePick(0, 1),
    Enter: () => chart.movePick(0, 0), Escape: () => view.inspect(null),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key](event);
  });
  canvas.addEventListener("blur", () => chart.pick && view.inspect(null));
}

function listenToPointers(chart) {
  const { canvas, view } = chart;
  const pressed = new Map();
  let isDragging = false;
  const pointAt = (event) => view.inspect({ chart, point: [event.offsetX, event.offsetY] });
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, event.offsetX);
    isDragging = pressed.size > 1;
    pointAt(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pressed.has(event.pointerId)) return pointAt(event);
    const [from, to] = [pressed.get(event.pointerId), event.offsetX];
    isDragging ||= Math.abs(to - from) > TAP_PIXELS;
    if (!isDragging) return;
    pressed.set(event.pointerId, to);
    view.inspect(null);
    const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
    if (other === undefined) view.pan((from - to) / chart.plotWidth);
    else if (from !== other && to !== other) {
      view.zoom(Math.abs((to - other) / (from - other)), chart.shareAt(other));
    }
  });
  for (const ending of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(ending, (event) => pressed.delete(event.pointerId));
  }
  // A finger leaves as it lifts, so its tooltip stays until the next press.
  canvas.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "touch" && view.probe?.point) view.inspect(null);
  });
  canvas.addEventListener("dblclick", (event) => view.zoom(3, chart.shareAt(event.offsetX)));
  // A plain wheel is left to scroll the page.
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) {
      view.zoom(Math.exp(-clamp(event.deltaY, -50, 50) / 100), chart.shareAt(event.offsetX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      view.pan(event.deltaX / chart.plotWidth);
    } else return;
    event.preventDefault();
  }, { passive: false });
}
