// The page's scripts are joined into one module, in the order that page.html.j2 gives. This one makes elements and words.

// Strings among the children become text nodes: nothing from a report is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

function replaceContent(node, ...children) {
  node.replaceChildren();
  fill(node, {}, children);
}

const grouped = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const twoDigits = (value) => (Number.isFinite(value) && value !== 0 ? value.toExponential(1) : String(value));
const sum = (values) => values.reduce((total, value) => total + value, 0);

function duration(seconds) {
  if (seconds === null) return "";
  return seconds < 120 ? `${seconds.toFixed(seconds < 10 ? 2 : 0)} s` : `${grouped(Math.round(seconds / 60))} min`;
}
