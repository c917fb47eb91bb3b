// Draws the timeline. A frame's cost follows the pixels, not the events: slices within one pixel become a shade.

const [RULER, HEADING, ROW, CHART, GAP] = [24, 22, 18, 54, 5];
// With more calls and work than this in view, arrows would hide what they point at.
const MAX_ARROWS = 160;
// The hue and saturation of each category.
const TINTS = [
  [152, 48],
  [30, 85],
  [50, 70],
  [212, 68],
  [212, 68],
  [275, 42],
  [190, 45],
  [215, 14],
];
const VARIANTS = [0, 6, -6, 12, -12];

function readColours() {
  const style = getComputedStyle(document.body);
  const names = ["card", "text", "soft", "line", "band", "accent", "submitted", "on-slice", "arrow", "lightness"];
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
  const tint = (hue, saturation, lightness) => `hsl(${hue} ${saturation}% ${lightness}%)`;
  colours.slices = TINTS.map(([hue, saturation]) =>
    VARIANTS.map((by) => tint(hue + by, saturation, +colours.lightness - by / 4)),
  );
  colours.dense = TINTS.map(([hue, saturation]) => tint(hue, saturation, 50));
  colours.font = style.fontFamily;
  return colours;
}

// One frame of a `Timeline`.
class Frame {
  constructor(timeline) {
    const { pen, colours, events, from, to, left, width, height } = timeline;
    Object.assign(this, { timeline, pen, colours, events, from, to, left, width, height });
    this.nsPerPixel = (to - from) / (width - left);
    this.scrolled = timeline.scroller.scrollTop;
    this.linkable = [];
  }

  x(time) {
    return this.left + (time - this.from) / this.nsPerPixel;
  }

  box(colour, x, y, width, height, alpha = 1) {
    this.pen.globalAlpha = alpha;
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  label(text, colour, x, y, room) {
    let shown = text.slice(0, Math.ceil(room / 4));
    const width = this.pen.measureText(shown).width;
    if (width > room || shown.length < text.length) {
      shown = `${shown.slice(0, Math.max(1, Math.floor(shown.length * Math.min(1, room / width)) - 2))}…`;
    }
    this.pen.fillStyle = colour;
    this.pen.fillText(shown, x, y, room);
  }

  paint() {
    const { pen, colours, timeline, left, width, height } = this;
    pen.textBaseline = "middle";
    pen.font = `11px ${colours.font}`;
    this.box(colours.card, 0, 0, width, height);
    const ticks = this.ticks();
    for (const { x } of ticks) this.box(colours.line, x, 0, 1, height, 0.6);
    const inView = timeline.parts.filter(
      (part) => part.y + part.height > this.scrolled && part.y < this.scrolled + height,
    );
    for (const part of inView) {
      if (part.chart) this.chart(part.chart, part.y - this.scrolled);
      for (const row of part.track?.rows ?? []) {
        const y = row.y - this.scrolled;
        if (y > 0 && y < height) this.row(row, y);
      }
    }
    this.box(colours.card, 0, 0, left, height);
    this.box(colours.line, left - 1, 0, 1, height);
    inView.forEach((part) => this.name(part));
    pen.save();
    pen.beginPath();
    pen.rect(left, 0, width - left, height);
    pen.clip();
    this.overlay();
    pen.restore();
    this.box(colours.card, 0, 0, width, RULER);
    this.box(colours.line, 0, RULER - 1, width, 1);
    for (const { x, text } of ticks) {
      this.box(colours.line, x, 6, 1, RULER - 6);
      if (x + 4 + pen.measureText(text).width < width) this.label(text, colours.soft, x + 4, RULER / 2, 130);
    }
  }

  ticks() {
    const wanted = Math.max(1, this.nsPerPixel * 110),
      power = 10 ** Math.floor(Math.log10(wanted));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= wanted);
    const first = Math.max(0, Math.ceil(this.from / step));
    return Array.from({ length: Math.max(0, Math.floor(this.to / step) - first + 1) }, (_, index) => {
      const time = (first + index) * step;
      return { x: Math.round(this.x(time)), text: units.moment(time, step, this.to) };
    });
  }

  name({ y, height, group, track, chart }) {
    const { pen, colours, left, width } = this;
    y -= this.scrolled;
    if (group) {
      this.box(colours.band, 0, y, width, height);
      pen.font = `600 12px ${colours.font}`;
      this.label(`${group.folded ? "▸" : "▾"} ${group.name}`, colours.text, 8, y + height / 2, width - 16);
      pen.font = `11px ${colours.font}`;
      return;
    }
    // A tall track keeps its name in view.
    const top = chart ? y + 12 : Math.min(Math.max(y, RULER) + 12, y + height - 10);
    this.label((track ?? chart).name, colours.text, 10, top, left - 16);
    if (chart) {
      this.label(`reserved ≤ ${units.bytes(chart.reserved.peak)}`, colours.soft, 10, y + 27, left - 16);
      this.label(`allocated ≤ ${units.bytes(chart.allocated.peak)}`, colours.accent, 10, y + 41, left - 16);
    }
    this.box(colours.line, 0, y + height - 1, width, 1, 0.6);
  }

  row({ ids, before }, y) {
    const { colours, nsPerPixel, left } = this,
      { begin, end, category, name, flows, texts } = this.events;
    // Neighbouring pixels of one shade are filled together.
    let run = null;
    const endRun = () => run && this.box(run.colour, run.from, y, run.to - run.from, ROW - 1, run.alpha);
    let index = search(0, ids.length, (at) => end[ids[at]] >= this.from);
    while (index < ids.length && begin[ids[index]] <= this.to) {
      const id = ids[index],
        x = Math.max(this.x(begin[id]), left),
        length = Math.min(this.x(end[id]), this.width) - x;
      let next = index + 1;
      if (length >= 2) {
        const variants = colours.slices[category[id]];
        this.box(variants[(name[id] >> 1) % variants.length], x, y, length - (length > 4 ? 0.7 : 0), ROW - 1);
        if (length > 34) this.label(texts[name[id] + 1], colours["on-slice"], x + 3, y + ROW / 2, length - 6);
      } else {
        const pixel = Math.floor(x),
          pixelEnd = this.from + (pixel + 1 - left) * nsPerPixel;
        next = search(next, ids.length, (at) => begin[ids[at]] >= pixelEnd || end[ids[at]] >= pixelEnd + nsPerPixel);
        const alpha = 0.4 + 0.15 * Math.min(4, Math.round((4 * (before[next] - before[index])) / nsPerPixel));
        const colour = colours.dense[category[id]],
          to = Math.max(pixel + 1, Math.round(x + length));
        if (run?.to >= pixel && run.alpha === alpha && run.colour === colour) run.to = to;
        else {
          endRun();
          run = { colour, alpha, from: pixel, to };
        }
      }
      for (; flows[id] > 0 && index < next && this.linkable.length <= 2 * MAX_ARROWS; index++)
        this.linkable.push(ids[index]);
      index = next;
    }
    endRun();
  }

  // Each pixel shows the most that was held during it, so that no peak is lost.
  chart({ times, allocated, reserved }, y) {
    const { pen, colours, left, width } = this;
    const floor = y + CHART - 2,
      scale = (CHART - 8) / Math.max(reserved.peak, allocated.peak, 1);
    const pointsBefore = (x) => search(0, times.length, (at) => times[at] > this.from + (x - left) * this.nsPerPixel);
    const edges = Array.from({ length: Math.ceil(width - left) + 1 }, (_, pixel) => pointsBefore(left + pixel));
    for (const [series, colour] of [
      [reserved, colours.soft],
      [allocated, colours.submitted],
    ]) {
      pen.beginPath();
      pen.moveTo(left, floor);
      for (let pixel = 0; pixel + 1 < edges.length; pixel++) {
        const top = floor - scale * peakBetween(series, Math.max(0, edges[pixel] - 1), edges[pixel + 1]);
        pen.lineTo(left + pixel, top);
        pen.lineTo(left + pixel + 1, top);
      }
      pen.lineTo(width, floor);
      pen.fillStyle = colour;
      pen.globalAlpha = series === reserved ? 0.2 : 0.5;
      pen.fill();
    }
    pen.globalAlpha = 1;
  }

  overlay() {
    const { pen, colours, events, timeline } = this,
      { marked, selected } = timeline;
    if (marked) {
      const [from, to] = marked.map((time) => Math.min(Math.max(this.x(time), -1), this.width + 1));
      this.box(colours.accent, from, 0, to - from, this.height, 0.07);
      for (const x of [from, to]) this.box(colours.accent, Math.round(x), 0, 1, this.height);
    }
    if (timeline.showsArrows) {
      const flows = this.linkable.reduce((sum, id) => sum + events.flows[id], 0);
      if (flows <= 2 * MAX_ARROWS) this.arrows(this.linkable, colours.arrow, 0.4, 1);
    }
    if (selected === null || this.top(selected) === null) return;
    this.arrows([selected], colours.accent, 1, 1.5);
    const x = Math.max(this.x(events.begin[selected]), -2),
      end = Math.min(this.x(events.end[selected]), this.width + 2);
    pen.strokeStyle = colours.text;
    pen.strokeRect(x, this.top(selected), Math.max(end - x, 1), ROW - 1);
  }

  top(id) {
    const y = this.events.rows[this.events.row[id]]?.y;
    return y == null ? null : y - this.scrolled;
  }

  // From the start of each call to the start of its work.
  arrows(ids, colour, alpha, thickness) {
    const { pen, events } = this,
      flows = new Set();
    for (const id of ids) {
      for (let index = 0; index < Math.min(events.flows[id], 4 * MAX_ARROWS); index++)
        flows.add(events.firstFlow[id] + index);
    }
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, globalAlpha: alpha, lineWidth: thickness });
    for (const flow of flows) {
      const call = events.flowCall[flow],
        work = events.flowWork[flow];
      if (this.top(call) === null || this.top(work) === null) continue;
      const [x0, x1] = [call, work].map((id) => Math.min(Math.max(this.x(events.begin[id]), -1e5), 1e5));
      const y0 = this.top(call),
        y1 = this.top(work) + ROW - 1,
        middle = (y0 + y1) / 2;
      pen.beginPath();
      pen.moveTo(x0, y0);
      pen.bezierCurveTo(x0, middle, x1, middle, x1, y1 + 4);
      pen.stroke();
      pen.beginPath();
      [
        [0, 0],
        [-2.5, 5],
        [2.5, 5],
      ].forEach(([across, down]) => pen.lineTo(x1 + across, y1 + down));
      pen.fill();
    }
    pen.globalAlpha = 1;
  }
}
