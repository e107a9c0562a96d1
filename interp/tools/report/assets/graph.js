// The drawing. Only what is unfolded is in the document.

const faulty = withAncestors(items.filter((item) => item.problems.length));

// Where each drawn item is in the scene: its corner and its size.
const placed = new Map();

function drawGraph() {
  const look = { heat: colouring(state.column), matches: withAncestors([...(state.matches ?? [])]) };
  const contents = arrange(root);
  placed.clear();
  placed.set(root, { corner: [0, 0], size: contents.size });
  byId("scene").replaceChildren(...drawContents(contents, [0, 0], look));
}

// Return each item's heat. Groups have a scale of their own, or their sums would make nodes pale.
function colouring(column) {
  if (!column) return () => 0;
  const folded = visibleItems().filter((item) => item.children.length);
  const ofNodes = column.scale(column.own);
  const sums = folded.map((item) => column.totals[item.number]);
  const ofGroups = column.adds ? column.scale([ofNodes.most, ...sums]) : ofNodes;
  const forGroups = ofGroups.most > ofNodes.most ? `, or ${column.show(ofGroups.most)} a group` : "";
  byId("least").textContent = column.show(ofNodes.least);
  byId("most").textContent = column.show(ofNodes.most) + forGroups;
  return (item) => (item.children.length ? ofGroups : ofNodes).place(column.totals[item.number]);
}

function drawContents({ boxes, edges }, origin, look) {
  const drawn = boxes.flatMap((box) => {
    const corner = box.centre.map((x, axis) => origin[axis] + x - box.size[axis] / 2);
    if (!box.item) return drawPort(box.value, corner);
    placed.set(box.item, { corner, size: box.size });
    if (!box.inside) return drawBox(box, corner, look);
    const inner = [corner[0] + (box.size[0] - box.inside.size[0]) / 2, corner[1] + HEADING];
    return [drawBox(box, corner, look), ...drawContents(box.inside, inner, look)];
  });
  return [svg("g", { transform: `translate(${origin})` }, edges.map(drawEdge)), ...drawn];
}

function drawBox({ item, inside, size: [width, height] }, corner, look) {
  const total = state.column?.totals[item.number];
  const foldable = item.children.length > 0;
  const classes = {
    [item.kind]: true,
    open: inside,
    even: ancestors(item).length % 2 === 0,
    folded: foldable && !inside,
    selected: item === state.selected,
    match: !inside && look.matches.has(item),
    faulty: inside ? item.problems.length : faulty.has(item),
  };
  const attributes = {
    class: ["box", ...Object.keys(classes).filter((name) => classes[name])].join(" "),
    transform: `translate(${corner})`,
    style: `--heat: ${100 * look.heat(item)}%`,
    onclick: () => select(item),
    ondblclick: () => foldable && toggle(item),
  };
  const [title, subtitle] = item.captions;
  const x = foldable ? 36 : width / 2;
  const caption = (text, y, style) =>
    svg("text", { x, y, class: style, "text-anchor": foldable ? null : "middle" }, text);
  return svg(
    "g",
    attributes,
    svg("title", {}, [item.name || item.title, state.column?.show(total)].join("\n").trim()),
    svg("rect", { width, height }),
    caption(title, inside || subtitle ? 15 : height / 2),
    !inside && subtitle && caption(subtitle, 30, "small"),
    foldable && drawToggle(item, inside ? 15 : height / 2),
  );
}

function drawToggle(item, y) {
  const onclick = (event) => {
    event.stopPropagation();
    if (event.detail < 2) toggle(item);
  };
  const ondblclick = (event) => event.stopPropagation();
  return svg(
    "g",
    { class: "toggle", transform: `translate(19,${y})`, onclick, ondblclick },
    svg("circle", { r: 9 }),
    svg("path", { d: state.open.has(item) ? "M-4 0h8" : "M-4 0h8M0-4v8" }),
  );
}

function drawPort(value, [x, y]) {
  const r = PORT / 2;
  const attributes = { class: "port", cx: x + r, cy: y + r, r, onclick: () => goTo(value.producer) };
  return svg("circle", attributes, svg("title", {}, describeValue(value)));
}

function drawEdge({ path, text, label, carried }) {
  const touches = (value) => [value.producer, ...value.consumers].includes(state.selected);
  const isSelected = state.selected && carried.some(touches);
  return svg(
    "g",
    { class: isSelected ? "edge selected" : "edge" },
    svg("title", {}, carried.map(describeValue).join("\n")),
    svg("path", { d: path }),
    label && svg("text", { class: "small", x: label[0] + 5, y: label[1] }, text),
  );
}

function describeValue({ name, type }) {
  return `${name}: ${type}`;
}
