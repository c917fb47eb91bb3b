// Makes elements, and writes numbers as the terminal's report does. Text from the trace only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const byName = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

const link = (text, onclick) => element("button", { type: "button", className: "plain link", onclick }, text);

function scaled(value, step, names) {
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < names.length; unit++) value /= step;
  return `${value.toFixed(unit === 0 ? 0 : (value < 99.95) + (value < 9.995))} ${names[unit]}`;
}

const units = {
  count: (number) => number.toLocaleString("en-US"),
  bytes: (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
  rate: (perSecond) => scaled(perSecond, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
  share: (fraction) => `${(fraction * 100).toFixed(1)}%`,
  time(ns) {
    const seconds = Math.floor(ns / 1e9);
    const sixtieths = (number) => String(Math.floor(number) % 60).padStart(2, "0");
    if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${sixtieths(seconds / 60)} min`;
    if (seconds >= 120) return `${Math.floor(seconds / 60)} min ${sixtieths(seconds)} s`;
    return scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
  },
  // A moment, with the digits that tell it from one `step` away, in the unit that suits `largest`.
  moment(ns, step = 1, largest = ns) {
    const unit = Math.min(3, Math.floor(Math.log10(Math.max(largest, 1)) / 3));
    const decimals = Math.max(0, 3 * unit - Math.floor(Math.log10(Math.max(step, 1))));
    return `${(ns / 1000 ** unit).toFixed(decimals)} ${["ns", "µs", "ms", "s"][unit]}`;
  },
};
