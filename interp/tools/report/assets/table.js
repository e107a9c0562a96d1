// The table of nodes or of operators. It grows as it is scrolled, so that a large model opens fast.

const BATCH = 100;

function byOperator(some) {
  const found = new Map();
  for (const node of some) {
    if (!found.has(node.title)) found.set(node.title, []);
    found.get(node.title).push(node);
  }
  return [...found.values()];
}

// A row is a list of items: one node, or all of an operator's. A field reads a cell from it.
const OPERATOR = { name: "operator", read: ([item]) => item.title };
const SHORT_OPERATOR = { ...OPERATOR, style: "short" };
const NAME = { name: "name", style: "name", read: ([item]) => item.name };
const RESULT = { name: "result", style: "type", read: ([item]) => item.outputs[0]?.type ?? "" };
const COUNT = { name: "nodes", style: "number", read: (row) => row.length };
const NUMBERS = columns.map((column) => ({
  name: column.name,
  style: "number",
  column,
  read: (row) => column.combine(row.map((item) => column.own[item.number])),
}));

class Table {
  ofOperators = false;
  sortedBy = NUMBERS[0];
  descending = true;
  rows = [];

  constructor(element) {
    this.element = element;
    [this.head, this.body] = element.firstElementChild.children;
    element.addEventListener("scroll", () => {
      if (element.scrollTop + 2 * element.clientHeight > element.scrollHeight) this.grow();
    });
  }

  get fields() {
    if (this.ofOperators) return [OPERATOR, COUNT, ...NUMBERS];
    return [NAME, SHORT_OPERATOR, ...(NUMBERS.length < 2 ? [RESULT] : []), ...NUMBERS];
  }

  show() {
    const listed = state.matches ? [...state.matches] : nodes;
    this.rows = this.ofOperators ? byOperator(listed) : listed.map((item) => [item]);
    if (this.sortedBy) this.sort(this.sortedBy.read);
    const { column, read } = NUMBERS.find((field) => field.column === state.column) ?? {};
    this.bars = column?.scale(this.rows.map(read));
    this.head.replaceChildren(html("tr", {}, this.fields.map((field) => this.heading(field))));
    this.body.replaceChildren();
    this.element.scrollTop = 0;
    this.grow();
    const count = listed.length.toLocaleString("en");
    byId("count").textContent = state.matches ? `${count} found` : `${count} nodes, constants apart`;
  }

  // Sort the rows. Empty cells come last either way, and NaN counts as the greatest.
  sort(read) {
    const { compare } = new Intl.Collator("en", { numeric: true });
    const rank = (x) => (Number.isNaN(x) ? Infinity : x);
    const keys = new Map(this.rows.map((row) => [row, rank(read(row))]));
    this.rows.sort((first, second) => {
      const [a, b] = [keys.get(first), keys.get(second)];
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      const order = typeof a === "string" ? compare(a, b) : (a > b) - (a < b);
      return this.descending ? -order : order;
    });
  }

  heading(field) {
    const isSorted = field === this.sortedBy;
    const onclick = () => {
      this.descending = isSorted ? !this.descending : field.style === "number";
      this.sortedBy = field;
      this.show();
    };
    const order = isSorted ? (this.descending ? "descending" : "ascending") : null;
    return html("th", { class: field.style, "aria-sort": order, onclick }, field.name);
  }

  grow() {
    const shown = this.body.children.length;
    for (const row of this.rows.slice(shown, shown + BATCH)) {
      const onclick = () => (this.ofOperators ? searchFor(row[0].title) : goTo(row[0]));
      this.body.append(html("tr", { onclick }, this.fields.map((field) => this.cell(field, row))));
    }
    this.markSelected();
  }

  cell({ read, style, column }, row) {
    const x = read(row);
    if (!column) return html("td", { class: style, title: x }, html("bdi", {}, String(x)));
    const share = column === state.column ? `--share: ${100 * this.bars.place(x)}%` : null;
    return html("td", { class: style, style: share }, column.show(x));
  }

  markSelected() {
    [...this.body.children].forEach((line, index) => {
      line.classList.toggle("selected", !this.ofOperators && this.rows[index][0] === state.selected);
    });
  }
}

const table = new Table(byId("listing"));
