// Steers the timeline by pointer, wheel, keys and buttons.

// A press that moves less than this is a click.
const DRAG_PIXELS = 4;

function attachControls(timeline) {
  const { canvas, scroller } = timeline;
  const span = () => timeline.to - timeline.from;
  const nsPerPixel = () => span() / (timeline.width - timeline.left);
  const zoomIn = () => timeline.zoom(1 / 2),
    zoomOut = () => timeline.zoom(2);
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("fit").onclick = () => timeline.fit();
  byId("arrows").onchange = ({ target }) => {
    timeline.showsArrows = target.checked;
    timeline.redraw();
  };
  scroller.onscroll = () => timeline.redraw();

  const keys = {
    w: zoomIn,
    "+": zoomIn,
    "=": zoomIn,
    s: zoomOut,
    "-": zoomOut,
    a: () => timeline.pan(-span() / 6),
    d: () => timeline.pan(span() / 6),
    0: () => timeline.fit(),
    l: () => timeline.follow(),
    enter: () => timeline.zoomToSelected(),
    escape() {
      timeline.marked = null;
      timeline.select(null);
    },
    arrowleft: () => timeline.step(-1, 0),
    arrowright: () => timeline.step(1, 0),
    arrowup: () => timeline.step(0, -1),
    arrowdown: () => timeline.step(0, 1),
  };
  canvas.onkeydown = (event) => {
    const action = keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };

  // A plain wheel is left to scroll. A pinch on a touchpad arrives as a wheel with Ctrl.
  canvas.addEventListener(
    "wheel",
    (event) => {
      const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? ROW : 1));
      if (event.ctrlKey || event.metaKey) {
        timeline.zoom(
          2 ** (Math.min(Math.max(down, -30), 30) / 50),
          timeline.timeAt(Math.max(event.offsetX, timeline.left)),
        );
      } else if (event.shiftKey || Math.abs(across) > Math.abs(down)) timeline.pan((across || down) * nsPerPixel());
      else return;
      event.preventDefault();
    },
    { passive: false },
  );

  let press = null;
  canvas.onpointerdown = ({ button, pointerId, offsetX: x, offsetY: y, shiftKey }) => {
    if (button !== 0) return;
    canvas.setPointerCapture(pointerId);
    press = {
      x,
      y,
      time: timeline.timeAt(x),
      scrolled: scroller.scrollTop,
      marks: shiftKey || y < RULER,
      dragged: false,
    };
  };
  canvas.onpointermove = (event) => {
    const { offsetX: x, offsetY: y } = event;
    if (!press) return hover(timeline, event);
    press.dragged ||= Math.hypot(x - press.x, y - press.y) >= DRAG_PIXELS;
    if (!press.dragged) return;
    byId("tip").hidden = true;
    if (press.marks) {
      timeline.marked = [Math.min(press.time, timeline.timeAt(x)), Math.max(press.time, timeline.timeAt(x))];
      timeline.redraw();
    } else {
      timeline.pan(press.time - timeline.timeAt(x));
      scroller.scrollTop = press.scrolled + press.y - y;
    }
  };
  canvas.onpointerup = () => {
    if (press?.dragged && press.marks) {
      timeline.show(...timeline.marked);
      timeline.marked = null;
    } else if (press && !press.dragged) {
      const { part, id } = timeline.hit(press.x, press.y);
      if (part?.group) {
        part.group.folded = !part.group.folded;
        timeline.arrange();
      } else timeline.select(id ?? null);
    }
    press = null;
  };
  canvas.onpointercancel = () => (press = null);
  canvas.onpointerleave = () => (byId("tip").hidden = true);
  canvas.ondblclick = ({ offsetX: x, offsetY: y }) => {
    const { part, id } = timeline.hit(x, y);
    if (id !== undefined) timeline.zoomToSelected();
    else if (!part?.group) timeline.zoom(1 / 3, timeline.timeAt(x));
  };
}

function hover(timeline, { offsetX: x, offsetY: y, clientX, clientY }) {
  const { part, id } = timeline.hit(x, y),
    { texts, name, begin, end } = timeline.events,
    tip = byId("tip");
  let text = x < timeline.left ? part?.track?.name : undefined;
  if (id !== undefined) text = `${texts[name[id] + 1]}\n${units.time(end[id] - begin[id])}`;
  if (part?.chart && x >= timeline.left) {
    const { times, allocated, reserved } = part.chart;
    const last = search(0, times.length, (at) => times[at] > timeline.timeAt(x)) - 1;
    if (last >= 0)
      text = `${units.bytes(allocated.values[last])} allocated\n${units.bytes(reserved.values[last])} reserved`;
  }
  timeline.canvas.style.cursor = id !== undefined || part?.group ? "pointer" : y < RULER ? "col-resize" : "";
  tip.hidden = text === undefined;
  if (tip.hidden) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}
