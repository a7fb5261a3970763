// What each chart has: a canvas with an axis of time, the steady step, and the keyboard's pick.

const AXIS_HEIGHT = 24;

// A subclass gives `height`, `drawMargin()`, `drawPlot()`, `describe(x, y)` and
// `neighbour(pick, along, across)`. A pick has `start`, `end`, `top`, `height` and `rows`.
class Chart {
  constructor(root, view) {
    this.root = root;
    this.view = view;
    this.canvas = root.querySelector("canvas");
    this.pen = this.canvas.getContext("2d");
    view.charts.push(this);
    for (const listen of [listenToButtons, listenToKeys, listenToPointers]) listen(this);
    new ResizeObserver(() => this.redraw()).observe(root);
  }

  x(time) { return this.margin + ((time - this.view.start) / this.view.length) * this.plotWidth; }
  timeAt(x) { return this.view.start + this.shareAt(x) * this.view.length; }
  shareAt(x) { return clamp((x - this.margin) / this.plotWidth, 0, 1); }
  color(name) { return getComputedStyle(this.root).getPropertyValue(`--${name}`); }
  get isProbed() { return this.view.probe?.chart === this; }
  get pick() { return this.isProbed ? this.view.probe.pick : undefined; }

  // The share of the width about which the keys zoom.
  get anchor() {
    return this.pick ? this.shareAt(this.x((this.pick.start + this.pick.end) / 2)) : 0.5;
  }

  // The left edge and width on the canvas, cut to just beyond it; null if it is out of view.
  extent(start, end, least = 1) {
    const [left, right] = [Math.max(this.x(start), this.margin - 4), this.x(end)];
    if (right < this.margin || left > this.width) return null;
    return [left, Math.max(Math.min(right, this.width + 4) - left, least)];
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const { canvas, pen, view } = this;
    canvas.style.height = `${this.height}px`;
    this.width = canvas.clientWidth;
    this.margin = this.width < 500 ? 72 : 104;
    this.plotWidth = this.width - this.margin;
    if (this.plotWidth <= 0) return;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11.5px ${getComputedStyle(this.root).fontFamily}`;
    pen.textBaseline = "middle";
    this.drawMargin();
    pen.beginPath();
    pen.rect(this.margin, 0, this.plotWidth, this.height);
    pen.clip();
    if (view.step) this.drawStep();
    this.drawAxis();
    this.drawPlot();
    this.drawPick();
    if (this.isProbed) view.explain();
    const ends = [view.start, view.start + view.length];
    this.root.querySelector("output").textContent =
      view.length < view.limit ? ends.map((t) => formatTime(t, view.length / 100)).join(" to ") : "";
  }

  drawStep() {
    const extent = this.extent(...this.view.step, 2);
    if (!extent) return;
    this.pen.fillStyle = this.color("step");
    this.pen.fillRect(extent[0], 0, extent[1], this.height);
    this.pen.fillStyle = this.color("good");
    this.pen.fillRect(extent[0], 0, extent[1], 2);
  }

  drawAxis() {
    const { pen, view } = this;
    const step = roundStep((view.length * 90) / this.plotWidth);
    for (let n = Math.ceil(view.start / step); n * step < view.start + view.length; n++) {
      const x = Math.round(this.x(n * step));
      const label = formatTime(n * step, step);
      pen.fillStyle = this.color("rule");
      pen.fillRect(x, 2, 1, this.height);
      pen.fillStyle = this.color("dim");
      if (x + 4 + pen.measureText(label).width < this.width) pen.fillText(label, x + 4, 9);
    }
  }

  // A label on a plate, kept inside the plot.
  drawFlag(text, x, y, color) {
    const width = this.pen.measureText(text).width + 10;
    const left = clamp(x - width / 2, this.margin, this.width - width);
    this.pen.fillStyle = this.color(color);
    this.pen.fillRect(left, y - 8, width, 16);
    this.pen.fillStyle = this.color("card");
    this.pen.fillText(text, left + 5, y);
  }

  movePick(along, across) {
    const { view } = this;
    const isInView = this.pick && view.includes(this.pick.start, this.pick.end);
    const pick = this.neighbour(isInView ? this.pick : null, along, across);
    if (!pick) return;
    if (!view.includes(pick.start, pick.end)) view.show(pick.start - view.length / 2, view.length);
    view.inspect({ chart: this, pick });
  }

  drawPick() {
    const extent = this.pick && this.extent(this.pick.start, this.pick.end, 3);
    if (!extent) return;
    this.pen.strokeStyle = this.color("text");
    this.pen.lineWidth = 2;
    this.pen.strokeRect(extent[0], this.pick.top, extent[1], this.pick.height);
  }

  // The tooltip's rows, if there are any, and the place on the canvas that they are about.
  explanation({ point, pick }) {
    if (point) {
      const [x, y] = point;
      return { rows: x >= this.margin && this.describe(x, y), x, y };
    }
    const extent = this.extent(pick.start, pick.end);
    return { rows: extent && pick.rows, x: extent?.[0], y: pick.top + pick.height - 10 };
  }
}
