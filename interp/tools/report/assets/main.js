// The event handlers, and the page's first state.

const OPENING_BOXES = 9;

function select(item) {
  state.selected = item;
  drawGraph();
  showDetails();
  table.markSelected();
}

function goTo(item) {
  for (const group of ancestors(item)) state.open.add(group);
  select(item);
  viewport.show(placed.get(item), READABLE);
}

// Fold or unfold a group, keeping the middle of its top where it is.
function toggle(item) {
  const top = ({ corner, size }) => [corner[0] + size[0] / 2, corner[1]];
  const before = top(placed.get(item));
  if (!state.open.delete(item)) state.open.add(item);
  drawGraph();
  viewport.moveBy(top(placed.get(item)).map((x, axis) => (before[axis] - x) * viewport.zoom));
}

function showOpen(groups) {
  state.open = new Set(groups);
  drawGraph();
  viewport.show(placed.get(root), READABLE);
}

function unfold() {
  const folded = visibleItems().filter((item) => item.children.length);
  const inSight = folded.filter((item) => viewport.isInSight(placed.get(item)));
  for (const item of inSight.slice(1)) state.open.add(item);
  drawGraph();
  if (inSight.length) toggle(inSight[0]);
}

// Open the largest groups for as long as the whole is easy to take in.
function openingGroups() {
  const sizeOf = (item) => item.children.reduce((sum, child) => sum + sizeOf(child), 1);
  for (;;) {
    const visible = visibleItems();
    const folded = visible.filter((item) => item.children.length);
    const [largest] = folded.sort((a, b) => sizeOf(b) - sizeOf(a));
    if (!largest || visible.length >= OPENING_BOXES) return state.open;
    state.open.add(largest);
  }
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFound = (item) => item.kind !== "group" && words.every((w) => item.words.includes(w));
  state.matches = words.length ? new Set(items.filter(isFound)) : null;
  drawGraph();
  listOperators(false);
}

function searchFor(text) {
  byId("search").value = text;
  search();
}

// Select the next match, starting with an item of exactly that name.
function goToNextMatch() {
  const found = table.rows.map(([item]) => item);
  const exact = found.find((item) => item.name === byId("search").value.trim());
  const place = found.indexOf(state.selected);
  if (state.matches?.size) goTo((place < 0 && exact) || found[(place + 1) % found.length]);
}

function listOperators(ofOperators) {
  table.ofOperators = ofOperators;
  byId("by-node").setAttribute("aria-pressed", !ofOperators);
  byId("by-operator").setAttribute("aria-pressed", ofOperators);
  table.show();
}

function colourBy(column) {
  state.column = column;
  drawGraph();
  table.show();
}

const BUTTONS = {
  unfold,
  fold: () => showOpen([root]),
  fit: () => viewport.show(placed.get(root)),
  "zoom-in": () => viewport.zoomBy(1.3),
  "zoom-out": () => viewport.zoomBy(1 / 1.3),
  "by-node": () => listOperators(false),
  "by-operator": () => listOperators(true),
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && goToNextMatch());
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").select();
  }
});

byId("legend").hidden = !columns.length;
byId("colour").append(...columns.map(({ name }) => html("option", {}, name)));
byId("colour").addEventListener("change", (event) => colourBy(columns[event.target.selectedIndex]));

state.column = columns[0];
showOpen(openingGroups());
showDetails();
table.show();
if (report.selected !== null) goTo(items[report.selected]);
