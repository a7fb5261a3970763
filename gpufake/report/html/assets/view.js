// What all charts show at once: one stretch of time, and one tooltip.

const MIN_NANOSECONDS = 100;

class View {
  // `step` is the start and end of the steady step, or null.
  constructor(end, step) {
    // The margin shows what happens at the very end.
    this.limit = Math.max(end * 1.02, MIN_NANOSECONDS);
    this.start = 0;
    this.length = this.limit;
    this.step = step;
    this.charts = [];
    // What the tooltip is about: a chart, with a `point` on it or the keyboard's `pick`.
    this.probe = null;
  }

  show(start, length) {
    this.length = clamp(length, MIN_NANOSECONDS, this.limit);
    this.start = clamp(start, 0, this.limit - this.length);
    this.redraw();
  }

  // `padding` is the share of the stretch that is added on each side.
  frame(start, end, padding) {
    this.show(start - (end - start) * padding, (end - start) * (1 + 2 * padding));
  }

  showStep() {
    if (this.step) this.frame(...this.step, 0.04);
  }

  includes(start, end) {
    return end >= this.start && start <= this.start + this.length;
  }

  // `anchor` is the share of the width that stays where it is.
  zoom(factor, anchor = 0.5) {
    const length = clamp(this.length / factor, MIN_NANOSECONDS, this.limit);
    this.show(this.start + anchor * (this.length - length), length);
  }

  pan(share) {
    this.show(this.start + share * this.length, this.length);
  }

  redraw() {
    for (const chart of this.charts) chart.redraw();
  }

  inspect(probe) {
    for (const each of [this.probe, probe]) if (each?.pick) each.chart.redraw();
    this.probe = probe;
    this.explain();
  }

  explain() {
    const tooltip = document.getElementById("tooltip");
    const { rows, x, y } = this.probe?.chart.explanation(this.probe) ?? {};
    tooltip.hidden = !rows;
    if (!rows) return;
    tooltip.replaceChildren(...rows.map((row) => elementOf("div", ...[row].flat())));
    tooltip.style.left = "0";
    const { width, height } = tooltip.getBoundingClientRect();
    const { left, top } = this.probe.chart.canvas.getBoundingClientRect();
    const below = top + y + 18;
    tooltip.style.left = `${clamp(left + x + 12, 4, Math.max(innerWidth - width - 20, 4))}px`;
    tooltip.style.top = `${below + height > innerHeight ? below - height - 32 : below}px`;
  }
}

function swatch(color) {
  const element = document.createElement("i");
  element.style.background = `var(--${color})`;
  return element;
}

// Strings are appended as text nodes, never parsed.
function elementOf(name, ...children) {
  const element = document.createElement(name);
  element.append(...children);
  return element;
}
