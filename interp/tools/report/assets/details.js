// The panel about the selected item, or else about the whole model.

const MAX_CONSUMERS = 6;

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
    listing("Inputs", outermost("input").flatMap((item) => item.outputs).map(valueRow)),
    listing("Outputs", outermost("output").flatMap((item) => item.inputs).map(valueRow)),
  ];
}

function outermost(kind) {
  const isOutermost = (item) => ancestors(item).every((group) => group.kind === "group");
  return items.filter((item) => item.kind === kind && isOutermost(item));
}

function aboutItem(item) {
  const consumers = [...new Set(item.outputs.flatMap((value) => value.consumers))];
  const rows = consumers.slice(0, MAX_CONSUMERS).map((c) => [link(c.name || c.title, c), c.title]);
  if (consumers.length > MAX_CONSUMERS) rows.push([`${consumers.length - MAX_CONSUMERS} more`, ""]);
  return [
    html("h2", {}, item.title, html("button", { onclick: () => select(null) }, "Overview")),
    html("p", { class: "name" }, item.name),
    item.problems.map((message) => html("p", { class: "problem" }, message)),
    figures(item),
    item.note && html("p", {}, item.note),
    listing("Inputs", item.inputs.map(valueRow)),
    listing("Outputs", item.outputs.map(({ name, type }) => [name, type])),
    listing("Attributes", item.attributes),
    listing("Read by", rows),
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

function valueRow({ name, type, producer, contents }) {
  return [link(name || "a constant", producer), contents ? `${type} = ${contents}` : type];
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
