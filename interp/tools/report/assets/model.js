// The document that `page.py` wrote, with its numbers turned into references, and the page's state.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("document").textContent);
const { items, values } = report;
const root = items[0];
const nodes = items.filter((item) => item.kind === "node");

for (const value of values) {
  value.producer = items[value.producer];
  value.consumers = [];
}
items.forEach((item, number) => {
  item.number = number;
  item.note = report.notes[number];
  item.problems = [];
  item.children = item.children.map((child) => items[child]);
  item.inputs = item.inputs.map((value) => values[value]);
  item.outputs = item.outputs.map((value) => values[value]);
  for (const child of item.children) child.parent = item;
  for (const value of item.inputs) value.consumers.push(item);
  const weights = item.inputs.filter((value) => !value.producer);
  const names = [...item.outputs, ...weights].map((value) => value.name);
  item.words = [item.title, item.name, ...names].join("\n").toLowerCase();
});
for (const [number, message] of report.problems) items[number]?.problems.push(message);

const state = {
  open: new Set([root]),
  selected: null,
  // The items that the search finds, or null while there is none.
  matches: null,
  column: null,
};

function ancestors(item) {
  return item.parent ? [item.parent, ...ancestors(item.parent)] : [];
}

function withAncestors(some) {
  return new Set(some.flatMap((item) => [item, ...ancestors(item)]));
}

function visibleItems(group = root) {
  return group.children.flatMap((item) => (state.open.has(item) ? visibleItems(item) : [item]));
}

// Fill an element. Strings become text nodes, so nothing from the model is read as markup.
function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
}
