// Each group was laid out with its children folded. To open one in place, that layout is stretched
// along each axis until the child fits. Stretching keeps the order of things, so nothing overlaps.

const HEADING = 30;
const PADDING = 14;
const PORT = 8;

// Return a monotonic function under which each span `[from, to, length]` becomes at least that long.
function stretching(spans) {
  const marks = [...new Set(spans.flatMap(([from, to]) => [from, to]))].sort((a, b) => a - b);
  const pieces = marks.slice(1).map((end, index) => {
    const start = marks[index];
    const over = spans.filter(([from, to]) => from <= start && end <= to);
    const slope = Math.max(1, ...over.map(([from, to, length]) => length / (to - from)));
    return { start, end, slope };
  });
  const added = (x, { start, end, slope }) => (slope - 1) * Math.max(0, Math.min(x, end) - start);
  return (x) => pieces.reduce((sum, piece) => sum + added(x, piece), x);
}

// Place an open group's boxes and edges, relative to the corner of its contents.
function arrange(group) {
  const { size, centres, ports, edges } = group.layout;
  const boxes = [...group.children.map(boxOf), ...ports.map(portOf)];
  const cell = (index, axis) => {
    const [middle, half] = [centres[index][axis], boxes[index].folded[axis] / 2];
    return [middle - half, middle + half, boxes[index].size[axis]];
  };
  const stretch = [0, 1].map((axis) =>
    stretching(boxes.flatMap((box, index) => (box.inside ? [cell(index, axis)] : []))),
  );
  const moved = (point) => point.map((x, axis) => stretch[axis](x));
  boxes.forEach((box, index) => {
    box.laidAt = centres[index];
    box.centre = [0, 1].map((axis) => {
      const [from, to] = cell(index, axis).map(stretch[axis]);
      return box.inside ? (from + to) / 2 : stretch[axis](centres[index][axis]);
    });
  });
  return { size: moved(size), boxes, edges: edges.map((edge) => routeOf(edge, boxes, moved)) };
}

function boxOf(item) {
  if (!state.open.has(item)) return { item, folded: item.size, size: item.size };
  const inside = arrange(item);
  const width = Math.max(inside.size[0] + 2 * PADDING, item.size[0]);
  return { item, inside, folded: item.size, size: [width, inside.size[1] + HEADING + PADDING] };
}

function portOf(number) {
  return { value: values[number], folded: [PORT, PORT], size: [PORT, PORT] };
}

// Route an edge. It stays attached to its boxes, and runs straight past a neighbour that has grown.
function routeOf(edge, boxes, moved) {
  const curve = edge.curve.map(moved);
  const [start, end] = [0, curve.length - 1].map((index, side) => {
    const { centre, laidAt, size, folded } = boxes[edge.ends[side]];
    const offset = (axis) => ((edge.curve[index][axis] - laidAt[axis]) * size[axis]) / folded[axis];
    const point = centre.map((x, axis) => x + offset(axis));
    const shift = point[0] - curve[index][0];
    curve[index][0] += shift;
    curve[index + (side ? -1 : 1)][0] += shift;
    return point;
  });
  const lead = (a, b, command) => (Math.abs(a[1] - b[1]) > 1 ? command : "");
  const path = [
    `M${start}`,
    lead(start, curve[0], `L${curve[0]}`),
    `C${curve.slice(1).join(" ")}`,
    lead(end, curve.at(-1), `L${end}`),
  ];
  const carried = edge.values.map((number) => values[number]);
  return { path: path.join(""), text: edge.text, label: edge.label && moved(edge.label), carried };
}
