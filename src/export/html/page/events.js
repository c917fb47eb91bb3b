// Unpacks the records that `records.rs` describes, and arranges them in rows that can be searched by time.

// The categories up to `FILL` are device work.
const [FILL, CALL, BATCHED_COPY, FUNCTION, TEXT, MEMORY] = [2, 3, 4, 7, 8, 9];
const MAX_DEPTH = 100;
// A memory chart knows the peak of each run of this many points.
const POINTS_PER_BLOCK = 256;

// The first index from `low` up to `high` for which `reached` holds, given that it holds from there on.
function search(low, high, reached) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

async function inflate(base64) {
  const letters = atob(base64);
  const packed = new Uint8Array(letters.length);
  for (let at = 0; at < packed.length; at++) packed[at] = letters.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The slices, as one array for each field. A name's number is that of its whole text, and the short text is the next.
async function loadEvents(page) {
  const column = (Type) => new Type(page.slices);
  const events = {
    count: 0,
    texts: [],
    category: column(Uint8Array),
    begin: column(Float64Array),
    end: column(Float64Array),
    name: column(Uint32Array),
    details: column(Uint32Array),
    row: column(Int32Array).fill(-1),
    firstFlow: column(Uint32Array),
    flows: column(Uint32Array),
    flowCall: new Int32Array(page.flows + 1).fill(-1),
    flowWork: new Int32Array(page.flows + 1).fill(-1),
    rows: [],
    tooDeep: 0,
  };
  const tracks = page.tracks.map((track) => ({ ...track, calls: [], others: [], functions: [] }));
  const charts = page.charts.map((chart) => ({ ...chart, points: [] }));
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let time = 0,
    flow = 0;
  for (const script of document.querySelectorAll("script.records")) {
    const bytes = await inflate(script.textContent);
    script.remove();
    let at = 0;
    const number = () => {
      for (let value = 0, weight = 1; ; weight *= 128) {
        value += (bytes[at] & 127) * weight;
        if (!(bytes[at++] >= 128)) return value;
      }
    };
    const change = (value = number()) => (value % 2 ? -(value + 1) / 2 : value / 2);
    while (at < bytes.length) {
      const kind = number();
      if (kind === TEXT) {
        const length = number();
        events.texts.push(decoder.decode(bytes.subarray(at, (at += length))));
      } else if (kind === MEMORY) {
        charts[number()].points.push([(time += change()), number(), number()]);
      } else {
        const id = events.count++,
          isCall = kind === CALL || kind === BATCHED_COPY;
        tracks[number()][isCall ? "calls" : kind === FUNCTION ? "functions" : "others"].push(id);
        events.category[id] = kind;
        events.begin[id] = time += change();
        events.end[id] = time + number();
        events.name[id] = number();
        events.details[id] = number();
        if ((events.flows[id] = number()) > 0) {
          events.firstFlow[id] = flow += change();
          (isCall ? events.flowCall : events.flowWork).fill(id, flow, flow + events.flows[id]);
        }
      }
    }
  }
  // The threads that make the most calls go nearest to the devices, with their calls first and Python last.
  tracks.sort((one, other) => other.calls.length - one.calls.length || byName(one.name, other.name));
  events.tracks = tracks.map(({ group, name, calls, others, functions }) => {
    return { group, name, rows: [calls, others, functions].flatMap((ids) => nest(events, ids)) };
  });
  events.charts = charts.map(arrangeChart);
  return events;
}

// One row for each depth. A row's slices are in order and apart, and `before` sums the lengths of the earlier ones.
function nest(events, ids) {
  const { begin, end } = events;
  ids.sort((one, other) => begin[one] - begin[other] || end[other] - end[one] || other - one);
  const levels = [],
    open = [];
  for (const id of ids) {
    while (open.length > 0 && open.at(-1) <= begin[id]) open.pop();
    if (open.length < MAX_DEPTH) (levels[open.length] ??= []).push(id);
    else events.tooDeep++;
    open.push(end[id]);
  }
  return levels.map((level) => {
    const row = { ids: Uint32Array.from(level), before: new Float64Array(level.length + 1), y: null };
    level.forEach((id, index) => {
      row.before[index + 1] = row.before[index] + end[id] - begin[id];
      events.row[id] = events.rows.length;
    });
    events.rows.push(row);
    return row;
  });
}

function arrangeChart({ group, name, points }) {
  points.sort((one, other) => one[0] - other[0]);
  const [times, allocated, reserved] = [0, 1, 2].map((field) => Float64Array.from(points, (point) => point[field]));
  const series = (values) => {
    const blocks = new Float64Array(Math.ceil(values.length / POINTS_PER_BLOCK));
    values.forEach((value, index) => {
      const block = Math.floor(index / POINTS_PER_BLOCK);
      blocks[block] = Math.max(blocks[block], value);
    });
    return { values, blocks, peak: blocks.reduce((peak, value) => Math.max(peak, value), 0) };
  };
  return { group, name, times, allocated: series(allocated), reserved: series(reserved) };
}

function peakBetween({ values, blocks }, from, to) {
  let peak = 0;
  while (from < to) {
    const whole = from % POINTS_PER_BLOCK === 0 && from + POINTS_PER_BLOCK <= to;
    peak = Math.max(peak, whole ? blocks[from / POINTS_PER_BLOCK] : values[from]);
    from += whole ? POINTS_PER_BLOCK : 1;
  }
  return peak;
}

// The index in `row` of the slice that is nearest to `time`.
function nearest({ begin, end }, { ids }, time) {
  const next = search(0, ids.length - 1, (index) => end[ids[index]] >= time);
  return next > 0 && time - end[ids[next - 1]] < begin[ids[next]] - time ? next - 1 : next;
}

// A call's pieces of work, or the call of a piece of work.
function linked(events, id) {
  const ends = events.category[id] <= FILL ? events.flowCall : events.flowWork;
  const others = ends.subarray(events.firstFlow[id], events.firstFlow[id] + events.flows[id]);
  return Array.from(others)
    .filter((other) => other >= 0)
    .sort((one, other) => events.begin[one] - events.begin[other]);
}
