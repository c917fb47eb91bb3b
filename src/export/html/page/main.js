// Fills the page with one process's verdict, findings and tables, and starts the timeline.

const page = JSON.parse(byId("page").textContent);
const IDLE_PARTS = [
  ["busy", "busy", "Some kernel, copy or fill was running"],
  ["late", "host late", "Idle: the host had not yet asked for the next operation"],
  ["submitted", "submitted", "Idle: the host had asked, and the operation had not started"],
  ["unknown", "unknown", "Idle: the trace lacks the next operation's call"],
];

function deviceView({ name, facts, usage }) {
  const heading = element(
    "p",
    {},
    element("b", {}, name),
    element("br"),
    element("span", { className: "soft" }, facts),
  );
  const whole = usage?.reduce((sum, ns) => sum + ns);
  if (!whole) return element("div", { className: "device" }, heading);
  const bar = element("div", { className: "split" }),
    legend = element("div", { className: "legend" });
  IDLE_PARTS.forEach(([key, label, title], index) => {
    if (usage[index] === 0) return;
    const style = `background: var(--${key}); flex: ${usage[index] / whole}`;
    bar.append(element("i", { style, title }));
    legend.append(element("span", { title }, element("i", { style }), `${label} ${units.share(usage[index] / whole)}`));
  });
  return element("div", { className: "device" }, heading, bar, legend);
}

function findingView(finding, index, go) {
  const { title, at_stake_ns, out_of_ns, evidence, responsible, advice } = finding;
  const stake = units.time(at_stake_ns) + (out_of_ns ? ` · ${units.share(at_stake_ns / out_of_ns)}` : "");
  const button = element(
    "button",
    { type: "button", className: "plain finding", title: "Show in the timeline", onclick: () => go(finding) },
    element("span", { className: "link" }, title),
    element("span", { className: "stake", title: "Time at stake" }, stake),
  );
  const said = (label, text) => text && element("p", {}, element("b", {}, `${label}: `), text);
  const details = element(
    "details",
    { open: index === 0 },
    element("summary", {}, "Evidence and what to try"),
    element("ul", {}, ...evidence.map((line) => element("li", {}, line))),
    said("Responsible", responsible),
    said("Try", advice),
  );
  return element("li", {}, button, details);
}

function showProcess(index, loading) {
  const { title, facts, notes, verdict, devices, findings, tables } = page.processes[index];
  const go = async ({ place, name }) => {
    const timeline = await loading;
    if (place === "longest") timeline?.goToLongest(name);
    else timeline?.goToSpan(place.span, place.device);
  };
  byId("title").textContent = title;
  document.title = `${title} · gputap`;
  byId("facts").textContent = facts.join(" · ");
  byId("notes").replaceChildren(...[...page.notes, ...notes].map((note) => element("li", {}, note)));
  byId("verdict").replaceChildren(...verdict.map((line) => element("p", {}, line)));
  byId("devices").replaceChildren(...devices.map(deviceView));
  byId("findings").replaceChildren(...findings.map((finding, index) => findingView(finding, index, go)));
  if (findings.length === 0) byId("findings").append(element("li", { className: "soft" }, "None."));
  showTables(tables, go);
  loading.then((timeline) => timeline?.showProcess(index));
}

async function startTimeline() {
  try {
    const events = await loadEvents(page),
      timeline = new Timeline(page, events);
    attachControls(timeline);
    if (events.tooDeep > 0)
      byId("keys").prepend(`${units.count(events.tooDeep)} ranges deeper than ${MAX_DEPTH} levels are not drawn. `);
    return timeline;
  } catch (error) {
    byId("showing").textContent = `The timeline could not be loaded: ${error}`;
    console.error(error);
  }
}

function start() {
  const loading = startTimeline(),
    prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setTheme = async (dark) => {
    document.documentElement.classList.toggle("dark", dark);
    const timeline = await loading;
    if (!timeline) return;
    timeline.colours = readColours();
    timeline.redraw();
  };
  showProcess(page.first, loading);
  setTheme(prefersDark.matches);
  prefersDark.onchange = () => setTheme(prefersDark.matches);
  byId("theme").onclick = () => setTheme(!document.documentElement.classList.contains("dark"));
  byId("simulated").hidden = !page.simulated;
  const picker = byId("process");
  picker.append(...page.processes.map(({ title }) => element("option", {}, title)));
  picker.selectedIndex = page.first;
  picker.hidden = page.processes.length < 2;
  picker.onchange = () => showProcess(picker.selectedIndex, loading);
}

start();
