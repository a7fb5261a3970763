// One row for the host and for each stream, with waits, events and races.
// A span is [start, length, name, line] and, if it is a merged block, [..., members, busy time].

const ROW_HEIGHT = 36;
const BAR_HEIGHT = 22;
const REACH = 3; // How near, in pixels, the pointer must be to a span.

class TimelineChart extends Chart {
  constructor(root, view, data) {
    super(root, view);
    this.data = data;
    const order = (track) => `${track.device ?? ""} ${track.name}`;
    this.rows = [...data.tracks].sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
    this.height = AXIS_HEIGHT + this.rows.length * ROW_HEIGHT;
    const blocks = data.tracks.flatMap((track) => Object.values(track.spans).flat());
    this.blocks = blocks.filter((span) => span.length > 4);
  }

  middleOf(track) {
    return AXIS_HEIGHT + (this.rows.indexOf(track) + 0.5) * ROW_HEIGHT;
  }

  showRace(finding) {
    const { accesses } = this.data.races.find((race) => race.finding === finding);
    const start = Math.min(...accesses.map((access) => access[1]));
    this.view.frame(start, Math.max(...accesses.map((access) => access[2])), 0.3);
    this.reveal();
  }

  reveal() {
    this.canvas.scrollIntoView({ block: "center" });
    this.canvas.focus({ preventScroll: true });
  }

  drawMargin() {
    const { pen } = this;
    for (const track of this.rows) {
      const y = this.middleOf(track);
      pen.fillStyle = this.color("rule");
      pen.fillRect(0, y - ROW_HEIGHT / 2, this.width, 1);
      pen.fillStyle = this.color("text");
      pen.fillText(track.name, 0, track.device ? y - 6 : y, this.margin - 6);
      pen.fillStyle = this.color("dim");
      pen.fillText(track.device ?? "", 0, y + 8);
    }
  }

  drawPlot() {
    for (const track of this.rows) {
      for (const [activity, spans] of Object.entries(track.spans)) {
        this.drawSpans(spans, activity, this.middleOf(track) - BAR_HEIGHT / 2);
      }
    }
    this.pen.fillStyle = this.color("dim");
    for (const [start, length] of this.blocks) {
      const extent = this.extent(start, start + length);
      if (extent) this.pen.fillRect(extent[0], AXIS_HEIGHT - 4, extent[1], 2);
    }
    this.drawEvents();
    for (const race of [...this.data.races].reverse()) this.drawRace(race);
  }

  drawSpans(spans, activity, top) {
    const { pen } = this;
    const [fill, ink] = [this.color(activity), activity === "wait" ? this.color("text") : "#fff"];
    let painted = -1;
    for (const [start, length, name, , members, busy] of spans) {
      const extent = this.extent(start, start + length);
      if (!extent) continue;
      const [left, width] = extent;
      if (width === 1 && Math.round(left) === painted) continue;
      painted = Math.round(left);
      const height = members ? clamp((BAR_HEIGHT * busy) / length, 3, BAR_HEIGHT) : BAR_HEIGHT;
      // Blocks of different kinds overlap in time, so they grow from opposite edges.
      const y = activity === "wait" || activity === "copy" ? top : top + BAR_HEIGHT - height;
      pen.fillStyle = fill;
      pen.fillRect(painted, y, width > 4 ? Math.round(width) - 1 : Math.ceil(width), height);
      if (width < 40 || height < 14) continue;
      const label = members ? `${formatCount(members)} merged` : this.data.names[name];
      pen.fillStyle = ink;
      pen.fillText(this.shortened(label, width - 12), Math.max(left, this.margin) + 4, y + height / 2);
    }
  }

  shortened(text, width) {
    const share = width / this.pen.measureText(text).width;
    return share >= 1 ? text : `${text.slice(0, Math.max(text.length * share - 2, 1))}…`;
  }

  drawEvents() {
    this.pen.strokeStyle = this.pen.fillStyle = this.color("arrow");
    // Arrows that would lie on one another are left for a closer zoom.
    const taken = new Set();
    for (const [source, start, target, end] of this.data.arrows) {
      const [from, to] = [this.x(start), this.x(end)];
      const place = `${target} ${Math.floor(to / 16)}`;
      const isInView = [from, to].some((x) => x >= this.margin && x <= this.width);
      if (!isInView || taken.has(place)) continue;
      taken.add(place);
      this.drawArrow(source, from, target, to);
    }
  }

  drawArrow(source, from, target, to) {
    const { pen } = this;
    const [one, other] = [source, target].map((index) => this.middleOf(this.data.tracks[index]));
    const edge = (Math.sign(other - one) * BAR_HEIGHT) / 2;
    const [y0, y1] = [one + edge, other - edge];
    const angle = Math.atan2(y1 - y0, to - from);
    pen.beginPath();
    pen.moveTo(from, y0);
    pen.lineTo(to, y1);
    pen.stroke();
    pen.beginPath();
    pen.moveTo(to, y1);
    for (const turn of [-0.45, 0.45]) {
      pen.lineTo(to - 7 * Math.cos(angle + turn), y1 - 7 * Math.sin(angle + turn));
    }
    pen.fill();
  }

  drawRace(race) {
    const { pen } = this;
    const starts = race.accesses.map(([track, start]) => [track, this.x(start)]);
    pen.save();
    pen.strokeStyle = pen.fillStyle = this.color(race.severity);
    pen.lineWidth = 2.5;
    let flag = null;
    for (const [track, start, end] of race.accesses) {
      const extent = this.extent(start, end, 4);
      if (!extent) continue;
      const y = this.middleOf(this.data.tracks[track]);
      pen.strokeRect(extent[0], y - BAR_HEIGHT / 2 - 1, extent[1], BAR_HEIGHT + 2);
      flag = [extent[0] - 22, y];
    }
    if (flag !== null) {
      pen.lineWidth = 2;
      pen.setLineDash([5, 3]);
      if (starts.length === 2) this.drawArrow(...starts.flat());
      this.drawFlag("race", ...flag, race.severity);
    }
    pen.restore();
  }

  describe(x, y) {
    const track = this.rows[Math.floor((y - AXIS_HEIGHT) / ROW_HEIGHT)];
    if (!track) return null;
    const distance = (start, end) => Math.max(this.x(start) - x, x - this.x(end), 0);
    let nearest = null;
    let least = REACH;
    for (const [activity, spans] of Object.entries(track.spans)) {
      for (const span of spans) {
        const away = distance(span[0], span[0] + span[1]);
        if (away <= least) [nearest, least] = [[span, activity], away];
      }
    }
    const rows = [
      ...(nearest ? this.describeSpan(...nearest) : []),
      ...this.describeRaces(track, (start, end) => distance(start, end) <= REACH + 2),
    ];
    return rows.length ? rows : null;
  }

  // The next bar along a row, or the nearest in the next row. The first is on the first stream.
  neighbour(pick, along, across) {
    const rows = this.rows.filter((track) => Object.values(track.spans).some((each) => each.length));
    const track = pick ? rows[rows.indexOf(pick.track) + across] : rows.find((each) => each.device) ?? rows[0];
    if (!track) return null;
    const bars = Object.entries(track.spans)
      .flatMap(([activity, spans]) => spans.map((span) => [span, activity]))
      .sort(([a], [b]) => a[0] - b[0]);
    const time = Math.max(pick?.start ?? 0, this.view.start);
    const index = track === pick?.track
      ? clamp(pick.index + along, 0, bars.length - 1)
      : bars.findIndex(([[start, length]]) => start + length > time);
    const [span, activity] = bars.at(index);
    const [start, end] = [span[0], span[0] + span[1]];
    return {
      track, index: index < 0 ? bars.length - 1 : index, start, end,
      top: this.middleOf(track) - BAR_HEIGHT / 2, height: BAR_HEIGHT,
      rows: [
        ...this.describeSpan(span, activity),
        ...this.describeRaces(track, (from, to) => from < end && to > start),
      ],
    };
  }

  describeRaces(track, isNear) {
    const races = this.data.races.filter((race) => race.accesses.some(([index, start, end]) =>
      this.data.tracks[index] === track && isNear(start, end)));
    return races.slice(0, 3).flatMap(describeRace);
  }

  describeSpan([start, length, name, line, members, busy], activity) {
    const title = this.data.names[name];
    const when = `${formatTime(length)}, from ${formatTime(start, length / 10)}`;
    const source = this.data.lines[line].map((text) => elementOf("code", text));
    if (!members) return [[swatch(activity), title], ...source, when];
    const heading = `${formatCount(members)} merged, which take ${formatTime(busy)} of ${when}`;
    return [[swatch(activity), heading], `The longest is ${title}:`, ...source];
  }
}

function describeRace({ severity, text: [message, ...remarks], exact, count }) {
  const rows = [[swatch(severity), elementOf("b", message)], ...remarks];
  if (!exact) rows.push("Marked at the line's first launch on the stream, which may not be the one.");
  else if (count > 1) rows.push(`This is the first of ${formatCount(count)} times.`);
  return rows;
}
