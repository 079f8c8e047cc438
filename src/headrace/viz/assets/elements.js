// Elements and the words in them. Strings become text nodes, and never markup.

function element(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function shape(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

const byId = (id) => document.getElementById(id);
const classes = (...names) => names.filter(Boolean).join(" ");
const whole = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

function rounded(x) {
  if (x === undefined) return "too large";
  const size = Math.abs(x);
  if (Number.isInteger(x) && size < 1e6) return String(x);
  return size < 1e-4 || size >= 1e6 ? x.toExponential(2) : String(Number(x.toPrecision(4)));
}

function duration(ms) {
  const [scale, unit] = ms >= 1000 ? [1e-3, "s"] : ms >= 1 ? [1, "ms"] : [1e3, "µs"];
  return `${Number((ms * scale).toPrecision(ms < 1e-3 ? 1 : 3))} ${unit}`;
}

function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${Number((share * 100).toFixed(1))}%`;
}
