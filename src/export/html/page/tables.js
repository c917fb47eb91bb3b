// Shows one of a process's tables at a time, sorted by any column and filtered by name.

const FIRST_ROWS = 15;

// `go` takes a row to the timeline.
function showTables(tables, go) {
  byId("tables-card").hidden = tables.length === 0;
  const tabs = tables.map((table, index) => {
    const count = element("span", { className: "soft" }, ` ${units.count(table.rows.length)}`);
    return element("button", { type: "button", onclick: () => choose(index) }, table.title, count);
  });
  function choose(chosen) {
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", index === chosen));
    showTable(tables[chosen], go);
  }
  byId("tabs").replaceChildren(...tabs);
  if (tables.length > 0) choose(0);
}

function showTable({ title, columns, rows }, go) {
  const body = element("tbody");
  let sorted = rows,
    limit = FIRST_ROWS;
  const headings = [["Name"], ...columns].map(([label], column) => {
    const button = element("button", { type: "button", className: "plain", onclick: () => sort(column) }, label);
    return element("th", { scope: "col" }, button);
  });

  // The first click puts the largest first, or the names in order. What is unknown stays last.
  function sort(column) {
    const before = headings[column].ariaSort,
      ascending = before ? before === "descending" : column === 0;
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[column].ariaSort = ascending ? "ascending" : "descending";
    const sign = ascending ? 1 : -1;
    const byFigure = (one, other) => (one === null) - (other === null) || sign * (one - other);
    sorted = [...rows].sort((one, other) =>
      column === 0
        ? sign * byName(one.short, other.short)
        : byFigure(one.figures[column - 1], other.figures[column - 1]),
    );
    fill();
  }

  function fill() {
    const wanted = byId("filter").value.toLowerCase();
    const matching = sorted.filter((row) => row.name.toLowerCase().includes(wanted));
    body.replaceChildren(
      ...matching.slice(0, limit).map((row) => {
        const name = row.place ? link(row.short, () => go(row)) : row.short;
        const cells = row.figures.map((figure, index) =>
          element("td", {}, figure === null ? "–" : units[columns[index][1]](figure)),
        );
        return element("tr", {}, element("td", { title: row.name }, name), ...cells);
      }),
    );
    byId("more").hidden = matching.length <= limit;
    byId("more").textContent = `Show more (${units.count(matching.length - limit)} hidden)`;
  }

  byId("filter").oninput = fill;
  byId("more").onclick = () => {
    limit += Math.min(limit * 4, 2000);
    fill();
  };
  const head = element("thead", {}, element("tr", {}, ...headings));
  byId("table").replaceChildren(element("table", { ariaLabel: title }, head, body));
  fill();
}
