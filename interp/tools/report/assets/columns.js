// The columns of numbers: their totals over groups, their text and their colours.

const ERROR_DECADES = 4;
const PREFIXES = ["", "k", "M", "G", "T", "P"];

const rounded = (x) => (x >= 1000 ? x.toFixed(0) : String(Number(x.toPrecision(3))));

function scaled(x, base, units) {
  const power = units.findLastIndex((_, step) => step === 0 || x >= base ** step);
  return `${rounded(x / base ** power)} ${units[power]}`;
}

const UNITS = {
  seconds: { adds: true, text: (x) => scaled(x * 1e6, 1000, ["µs", "ms", "s"]) },
  bytes: { adds: true, text: (x) => scaled(x, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]) },
  flops: { adds: true, text: (x) => scaled(x, 1000, PREFIXES.map((p) => `${p}FLOP`)) },
  "flop/s": { text: (x) => scaled(x, 1000, PREFIXES.map((p) => `${p}FLOP/s`)) },
  error: { logarithmic: true, text: (x) => (x ? x.toExponential(1) : "0") },
};

class Column {
  constructor({ name, unit, values: given }) {
    Object.assign(this, { name, ...UNITS[unit] });
    // JSON spells NaN and the infinities as strings, which `Number` reads.
    this.own = items.map((item) => (item.number in given ? Number(given[item.number]) : undefined));
    this.totals = [];
    for (const { number, children } of [...items].reverse()) {
      const inside = children.map((child) => this.totals[child.number]);
      this.totals[number] = this.combine([this.own[number], ...inside]);
    }
  }

  combine(numbers) {
    const present = numbers.filter((x) => x !== undefined);
    if (!present.length) return undefined;
    return present.reduce((a, b) => (this.adds ? a + b : Math.max(a, b)));
  }

  show(x) {
    if (x === undefined) return "";
    return Number.isFinite(x) ? this.text(x) : String(x);
  }

  // Return the ends of a colour scale, and a function that places a number on it, from 0 to 1.
  scale(numbers) {
    const most = numbers.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
    const least = this.logarithmic ? most / 10 ** ERROR_DECADES : 0;
    const place = (x) => {
      if (x === undefined || x <= least) return 0;
      if (!Number.isFinite(x)) return 1;
      return this.logarithmic ? Math.log10(x / least) / ERROR_DECADES : x / most;
    };
    return { least, most, place };
  }
}

const columns = report.columns.map((column) => new Column(column));
