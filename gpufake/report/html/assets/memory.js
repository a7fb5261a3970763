// A device's allocated memory as stacked areas, under the line of what is reserved.
// A level is [start, allocated, reserved, lowest, changes], and lasts until the next.

const MEMORY_HEIGHT = 230;
const HEADROOM = 1.14; // For the flags.

// The top of a scale that holds all of a device's chart.
function ceilingOf({ levels, failure, usable }) {
  const wanted = failure ? Math.min(failure[1] + failure[2], 2 * usable) : 0;
  const most = Math.max(wanted, ...levels.map((level) => Math.max(level[1], level[2])));
  return (most > 0.7 * usable ? Math.max(most, usable) : most || 1) * HEADROOM;
}

class MemoryChart extends Chart {
  constructor(root, view, memory, ceiling) {
    super(root, view);
    Object.assign(this, memory, { ceiling, height: MEMORY_HEIGHT });
    this.peak = this.highest(0, this.levels.length - 1);
    for (const button of root.querySelectorAll("[data-grouping]")) {
      button.addEventListener("click", () => this.groupBy(button.dataset.grouping));
    }
    this.groupBy(this.groupings.purpose ? "purpose" : "line");
  }

  groupBy(choice) {
    const { names, steps } = this.groupings[choice];
    const series = steps.map((changes, index) => {
      let held = 0;
      const bytes = changes.map((change) => (held += change));
      return { name: names[index], color: `series-${index}`, bytes };
    });
    const rest = this.levels.map((level, at) =>
      series.reduce((left, { bytes }) => left - bytes[at], level[1]));
    series.push({ name: names.at(-1), color: "series-rest", bytes: rest });
    this.series = series.filter(({ bytes }) => bytes.some((count) => count > 0));
    const key = (className, text) => elementOf("span", Object.assign(elementOf("i"), { className }), text);
    this.root.querySelector(".legend").replaceChildren(
      ...this.series.map(({ name, color }) => elementOf("span", swatch(color), name)),
      key("key-reserved", "reserved"),
      ...(this.usable < this.ceiling ? [key("key-usable", this.capacity)] : []));
    for (const button of this.root.querySelectorAll("[data-grouping]")) {
      button.setAttribute("aria-pressed", button.dataset.grouping === choice);
    }
    this.redraw();
  }

  y(bytes) {
    return this.height - 8 - (bytes / this.ceiling) * (this.height - 8 - AXIS_HEIGHT);
  }

  indexAt(time) {
    let [low, high] = [0, this.levels.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (this.levels[middle][0] <= time) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  highest(first, last) {
    let best = first;
    for (let at = first; at <= last; at++) if (this.levels[at][1] > this.levels[best][1]) best = at;
    return best;
  }

  // A column of pixels shows the highest level in it, so that no peak is too brief to see.
  levelOfColumn(x) {
    const first = x <= this.margin && !this.view.start ? 0 : this.indexAt(this.timeAt(x));
    return this.highest(first, this.indexAt(this.timeAt(x + 1)));
  }

  drawMargin() {
    const { pen } = this;
    const step = 2 ** Math.max(Math.ceil(Math.log2(this.ceiling / 6)), 0);
    pen.textAlign = "right";
    for (let bytes = 0; bytes < this.ceiling; bytes += step) {
      pen.fillStyle = this.color("rule");
      pen.fillRect(this.margin, Math.round(this.y(bytes)), this.plotWidth, 1);
      pen.fillStyle = this.color("dim");
      pen.fillText(formatBytes(bytes).replace(/\.?0+ (?=.iB)/, " "), this.margin - 8, this.y(bytes));
    }
    pen.textAlign = "left";
  }

  drawPlot() {
    const { pen } = this;
    const columns = Array.from({ length: this.plotWidth }, (_, n) => this.levelOfColumn(this.margin + n));
    const tops = columns.map((at) => this.levels[at][1]);
    for (const { color, bytes } of [...this.series].reverse()) {
      this.trace(tops);
      pen.lineTo(this.width, this.y(0));
      pen.lineTo(this.margin, this.y(0));
      pen.fillStyle = this.color(color);
      pen.fill();
      columns.forEach((at, n) => (tops[n] -= bytes[at]));
    }
    pen.setLineDash([5, 3]);
    this.stroke(columns.map((at) => this.levels[at][2]), "dim");
    pen.setLineDash([]);
    if (this.usable < this.ceiling) this.stroke(columns.map(() => this.usable), "error");
    const [time, peak] = this.levels[this.peak];
    if (peak) this.mark(time, peak, peak, `peak ${formatBytes(peak)}`, "text");
    if (this.failure) {
      const [when, size, reserved] = this.failure;
      const top = Math.min(reserved + size, this.ceiling / HEADROOM);
      this.mark(when, reserved, top, `${formatBytes(size)} more is refused`, "error");
    }
  }

  trace(values) {
    this.pen.beginPath();
    values.forEach((bytes, n) => {
      this.pen.lineTo(this.margin + n, this.y(bytes));
      this.pen.lineTo(this.margin + n + 1, this.y(bytes));
    });
  }

  stroke(values, color) {
    this.trace(values);
    this.pen.strokeStyle = this.color(color);
    this.pen.lineWidth = 1.5;
    this.pen.stroke();
  }

  mark(time, low, high, text, color) {
    const x = this.x(time);
    if (x < this.margin || x > this.width) return;
    this.pen.fillStyle = this.color(color);
    this.pen.fillRect(x - 1, this.y(high) - 6, 2, this.y(low) - this.y(high) + 6);
    // Beside a refusal, the peak's flag would be covered.
    const shift = this.failure && color !== "error" ? 12 : -13;
    this.drawFlag(text, x, Math.min(this.y(high) + shift, this.height - 8), color);
  }

  describe(x) {
    return this.describeLevel(this.levelOfColumn(Math.floor(x)), this.timeAt(x));
  }

  // The next level. The first is the highest in view.
  neighbour(pick, along) {
    const { levels, view } = this;
    const index = pick
      ? clamp(pick.index + along, 0, levels.length - 1)
      : this.highest(this.levelOfColumn(this.margin), this.indexAt(view.start + view.length));
    const [start, allocated] = levels[index];
    const [top, end] = [this.y(allocated), levels[index + 1]?.[0] ?? view.limit];
    return { index, start, end, top, height: this.y(0) - top, rows: this.describeLevel(index, start) };
  }

  describeLevel(at, time) {
    const [, allocated, reserved, lowest, changes] = this.levels[at];
    const when = formatTime(time, this.view.length / 1000);
    const parts = this.series.filter(({ bytes }) => bytes[at]).reverse();
    return [
      `${formatBytes(allocated)} allocated at ${when}`,
      ...parts.map(({ name, color, bytes }) => [swatch(color), `${name}: ${formatBytes(bytes[at])}`]),
      `${formatBytes(reserved)} reserved`,
      ...(changes > 1 ? [`The highest of ${formatCount(changes)} levels; the lowest is ${formatBytes(lowest)}.`] : []),
    ];
  }
}
