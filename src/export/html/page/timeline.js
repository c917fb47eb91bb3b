// What the timeline shows: which tracks lie where, the stretch of time in view, and the selected slice.

const MIN_SPAN_NS = 20;

class Timeline {
  constructor(page, events) {
    this.events = events;
    this.processes = page.processes;
    this.groups = page.groups.map((group) => ({ ...group, parts: [], folded: false }));
    for (const track of events.tracks.filter(({ rows }) => rows.length > 0)) {
      this.groups[track.group].parts.push({ track, height: track.rows.length * ROW + GAP });
    }
    // The charts stay out of the way of the arrows: above a device's streams, and below the host's threads.
    for (const chart of events.charts) {
      const { parts, device } = this.groups[chart.group];
      parts.splice(device === null ? parts.length : 0, 0, { chart, height: CHART });
    }
    this.last = page.processes.reduce((last, { span }) => Math.max(last, span[1]), MIN_SPAN_NS);
    [this.canvas, this.scroller] = [byId("timeline"), byId("scroller")];
    this.pen = this.canvas.getContext("2d", { alpha: false });
    this.colours = readColours();
    this.showsArrows = byId("arrows").checked;
    this.resize();
    new ResizeObserver(() => this.resize()).observe(this.scroller);
  }

  // This process comes first. Of the others only the devices are unfolded, to compare with.
  showProcess(process) {
    this.process = process;
    for (const group of this.groups) group.folded = group.process !== process && group.device === null;
    this.marked = null;
    this.select(null);
    this.arrange();
    this.scroller.style.height = `${Math.min(Math.max(this.bottom + 4, 140), Math.max(420, innerHeight * 0.55))}px`;
    this.scroller.scrollTop = 0;
    this.fit();
  }

  arrange() {
    const order = ({ process, device }) => [process === this.process ? -1 : process, device ?? 1 << 16];
    const compare = (one, other) => order(one)[0] - order(other)[0] || order(one)[1] - order(other)[1];
    for (const row of this.events.rows) row.y = null;
    this.parts = [];
    this.bottom = RULER;
    for (const group of [...this.groups].sort(compare)) {
      for (const part of [{ group, height: HEADING }, ...(group.folded ? [] : group.parts)]) {
        this.parts.push({ ...part, y: this.bottom });
        part.track?.rows.forEach((row, depth) => (row.y = this.bottom + 2 + depth * ROW));
        this.bottom += part.height;
      }
    }
    byId("tracks").style.height = `${this.bottom}px`;
    this.redraw();
  }

  resize() {
    const { canvas, scroller } = this;
    [this.width, this.height] = [scroller.clientWidth, scroller.clientHeight];
    this.left = Math.min(170, Math.round(this.width / 3));
    Object.assign(canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    if (this.parts) new Frame(this).paint();
  }

  redraw() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      new Frame(this).paint();
    });
  }

  show(from, to) {
    const span = Math.min(Math.max(to - from, MIN_SPAN_NS, this.last / 1e14), this.last * 1.04);
    this.from = Math.min(Math.max((from + to - span) / 2, -span * 0.1), this.last - span * 0.9);
    this.to = this.from + span;
    Object.assign(this.canvas.dataset, { from: this.from, to: this.to });
    byId("showing").textContent = `${units.time(span)} from ${units.moment(Math.max(this.from, 0), span / 100)}`;
    this.redraw();
  }

  showAround([from, to], margin) {
    this.show(from - (to - from) * margin, to + (to - from) * margin);
  }

  fit() {
    this.showAround(this.processes[this.process].span, 0.01);
  }

  timeAt(x) {
    return this.from + ((x - this.left) / (this.width - this.left)) * (this.to - this.from);
  }

  // Without a moment to hold still, it is the selected slice's, if that is in view.
  zoom(factor, about) {
    const chosen = this.events.begin[this.selected];
    about ??= this.from <= chosen && chosen <= this.to ? chosen : (this.from + this.to) / 2;
    factor = Math.max(factor, MIN_SPAN_NS / (this.to - this.from));
    this.show(about - (about - this.from) * factor, about + (this.to - about) * factor);
  }

  pan(ns) {
    this.show(this.from + ns, this.to + ns);
  }

  scrollTo(y) {
    const { scroller } = this;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, y + 2 * ROW - this.height), y - RULER - HEADING - 2);
  }

  // Brings the timeline itself into view.
  present() {
    byId("timeline-card").scrollIntoView({ block: "nearest" });
    this.canvas.focus({ preventScroll: true });
  }

  goToSpan(span, device) {
    const group = this.groups.find((group) => group.process === this.process && group.device === device);
    if (group) this.unfold(group);
    this.scroller.scrollTop = group ? this.parts.find((part) => part.group === group).y - RULER : 0;
    this.marked = span;
    this.select(null);
    this.showAround(span, 0.08);
    this.present();
  }

  // Goes to this process's longest slice of that name.
  goToLongest(text) {
    const { texts, name, begin, end } = this.events;
    const matches = texts.map((whole) => whole === text);
    let longest = null;
    for (const { track } of this.groups
      .filter((group) => group.process === this.process)
      .flatMap((group) => group.parts)) {
      for (const { ids } of track?.rows ?? []) {
        for (const id of ids) {
          if (matches[name[id]] && (longest === null || end[id] - begin[id] > end[longest] - begin[longest]))
            longest = id;
        }
      }
    }
    this.marked = null;
    this.select(longest);
    if (longest === null) byId("selected").append("The timeline has no slice of that name.");
    else this.zoomToSelected();
    this.present();
  }

  zoomToSelected() {
    if (this.selected !== null) this.showAround([this.events.begin[this.selected], this.events.end[this.selected]], 1);
  }

  unfold(group) {
    group.folded = false;
    this.arrange();
  }

  // What lies under a point of the canvas: a part, and in a track perhaps a slice.
  hit(x, y) {
    if (y < RULER) return {};
    y += this.scroller.scrollTop;
    const part = this.parts.find((part) => part.y <= y && y < part.y + part.height);
    const row = x >= this.left && part?.track?.rows.find((row) => row.y <= y && y < row.y + ROW);
    if (!row) return { part };
    const id = row.ids[nearest(this.events, row, this.timeAt(x))];
    return this.events.begin[id] <= this.timeAt(x + 3) && this.timeAt(x - 3) <= this.events.end[id]
      ? { part, id }
      : { part };
  }

  select(id) {
    this.selected = id;
    this.redraw();
    if (id === null) return byId("selected").replaceChildren();
    const { texts, name, details, begin, end, category, rows, row } = this.events;
    const holds = ({ track }) => track?.rows.includes(rows[row[id]]);
    if (rows[row[id]].y === null) this.unfold(this.groups.find((group) => group.parts.some(holds)));
    this.scrollTo(rows[row[id]].y);
    if (end[id] < this.from || begin[id] > this.to) this.pan(begin[id] - (this.from + this.to) / 2);
    const facts = [
      ["start", units.moment(begin[id])],
      ["duration", units.time(end[id] - begin[id])],
    ];
    facts.push(
      ...texts[details[id]]
        .split("\n")
        .filter(Boolean)
        .map((line) => line.split("\t")),
    );
    const others = linked(this.events, id),
      [first] = others;
    const follow = (text) =>
      link(text, () => {
        this.follow();
        this.canvas.focus();
      });
    if (first !== undefined && category[id] <= FILL) {
      facts.push([
        "call",
        follow(`${texts[name[first] + 1]}, ${units.time(Math.max(0, begin[id] - begin[first]))} earlier`),
      ]);
    } else if (first !== undefined) {
      facts.push([
        "work",
        follow(texts[name[first] + 1] + (others.length > 1 ? ` and ${others.length - 1} more` : "")),
      ]);
    }
    const list = facts.map(([key, value]) => element("div", {}, element("dt", {}, key), element("dd", {}, value)));
    const whole = texts[name[id]] === texts[name[id] + 1] ? null : element("p", { className: "soft" }, texts[name[id]]);
    byId("selected").replaceChildren(
      element("div", {}, element("b", {}, texts[name[id] + 1]), element("dl", {}, ...list), whole),
    );
  }

  follow() {
    const [other] = this.selected === null ? [] : linked(this.events, this.selected);
    if (this.events.row[other] >= 0) this.select(other);
  }

  // Moves the selection along its row, or to another row. Rows of folded groups count too, so keys reach everything.
  step(across, down) {
    const { events, selected } = this;
    const groups = this.parts.filter((part) => part.group).map((part) => part.group);
    const rows = groups.flatMap((group) => group.parts).flatMap(({ track }) => track?.rows ?? []);
    const row = selected === null ? rows[0] : rows[rows.indexOf(events.rows[events.row[selected]]) + down];
    if (!row) return;
    if (selected !== null && down === 0) {
      const index = search(0, row.ids.length, (at) => events.begin[row.ids[at]] >= events.begin[selected]);
      return this.select(row.ids[row.ids.indexOf(selected, index) + across] ?? selected);
    }
    const [from, to] = selected === null ? [this.from, this.to] : [events.begin[selected], events.end[selected]];
    this.select(row.ids[nearest(events, row, (Math.max(from, this.from) + Math.min(to, this.to)) / 2)]);
  }
}
