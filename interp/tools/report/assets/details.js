// The panel about the selected item, or else about the whole model.

const MAX_READERS = 6;

function showDetails() {
  const parts = state.selected ? aboutItem(state.selected) : aboutModel();
  byId("details").replaceChildren(...parts.flat().filter(Boolean));
  byId("details").scrollTop = 0;
}

function aboutModel() {
  const problems = report.problems.map(([number, message]) =>
    html("p", { class: "problem" }, link(message, items[number])),
  );
  return [
    html("h2", {}, "Overview"),
    problems.length && [html("h3", {}, `Problems (${problems.length})`), ...problems],
    pairs(report.facts),
    listing("Inputs", ends("input").flatMap((item) => item.outputs).map(valueRow)),
    listing("Outputs", ends("output").flatMap((item) => item.inputs).map(valueRow)),
  ];
}

function ends(kind) {
  const isOutermost = (item) => ancestors(item).every((group) => group.kind === "group");
  return items.filter((item) => item.kind === kind && isOutermost(item));
}

function aboutItem(item) {
  const readers = [...new Set(item.outputs.flatMap((value) => value.readers))];
  const readerRows = readers.slice(0, MAX_READERS).map((r) => [link(r.name || r.title, r), r.title]);
  if (readers.length > MAX_READERS) readerRows.push([`${readers.length - MAX_READERS} more`, ""]);
  return [
    html("h2", {}, item.title, html("button", { onclick: () => select(null) }, "Overview")),
    html("p", { class: "name" }, item.name),
    item.problems.map((message) => html("p", { class: "problem" }, message)),
    figures(item),
    item.note && html("p", {}, item.note),
    listing("Inputs", item.inputs.map(valueRow)),
    listing("Outputs", item.outputs.map(({ name, type }) => [name, type])),
    listing("Attributes", item.attributes),
    listing("Read by", readerRows),
    listing("Operators inside", operatorCounts(item)),
  ];
}

function figures(item) {
  const figure = (column) => {
    const total = column.totals[item.number];
    if (total === undefined) return null;
    const whole = column.totals[root.number];
    const share = column.adds && whole ? ` · ${((100 * total) / whole).toFixed(1)}%` : "";
    const name = item.children.length && !column.adds ? `greatest ${column.name}` : column.name;
    return html("div", {}, html("small", {}, name), column.show(total) + share);
  };
  return html("div", { class: "figures" }, columns.map(figure));
}

function operatorCounts(item) {
  const inside = item.children.length ? nodes.filter((node) => ancestors(node).includes(item)) : [];
  const counts = byOperator(inside).sort((a, b) => b.length - a.length);
  return counts.map((some) => [some[0].title, String(some.length)]);
}

function valueRow({ name, type, maker, contents }) {
  return [link(name || "a constant", maker), contents ? `${type} = ${contents}` : type];
}

function link(text, item) {
  return item ? html("a", { onclick: () => goTo(item) }, text) : text;
}

function listing(title, rows) {
  return rows.length && [html("h3", {}, title), pairs(rows, "code")];
}

function pairs(rows, style) {
  const cells = rows.flatMap(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]);
  return html("dl", { class: style }, cells);
}
