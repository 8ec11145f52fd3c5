// This file draws the detail view's two figures from a result's evidence. Numbers may arrive as "NaN" or "Infinity".

const PLOT = { width: 470, height: 270, left: 62, right: 20, top: 14, bottom: 42, ticks: 6 };
// A larger array is shown in blocks, so that a single wrong entry stays visible.
const MAP = { width: 460, columns: 32, rows: 18, largestTile: 28, vectorWrap: 20, listed: 8 };

// Strings among the children become text nodes: nothing from a report is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const brief = (value) => (Number.isFinite(value) && value !== 0 ? value.toExponential(1) : String(value));
const plottable = (value) => Number.isFinite(value) && value > 0;

function figure(title, width, height, shapes, caption) {
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return html("figure", {}, html("strong", {}, title), svg("svg", attributes, shapes), html("figcaption", {}, caption));
}

// The axis spans whole decades around the values, and runs from one pixel to another.
function logAxis(values, from, to, margin) {
  const logs = values.length ? values.map(Math.log10) : [0];
  const low = Math.floor(Math.min(...logs) - margin);
  const high = Math.max(Math.ceil(Math.max(...logs) + margin), low + 1);
  const at = (log) => from + ((log - low) / (high - low)) * (to - from);
  const ticks = [];
  for (let log = high; log >= low; log -= Math.ceil((high - low) / PLOT.ticks)) ticks.push([at(log), `1e${log}`]);
  return { place: (value) => at(Math.log10(value)), ticks };
}

function stepFigure({ ladder: steps = [], discrepancy }) {
  const plotted = steps.filter(([step, error]) => plottable(step) && (plottable(error) || error === 0));
  if (!plotted.length) return null;
  const [left, right, top, bottom] = [PLOT.left, PLOT.width - PLOT.right, PLOT.top, PLOT.height - PLOT.bottom];
  const x = logAxis(plotted.map(([step]) => step), left, right, 0);
  const y = logAxis([...plotted.map(([, error]) => error), discrepancy].filter(plottable), bottom, top, 0.5);
  const height = (error) => (error === 0 ? bottom : y.place(error));

  const shapes = [
    ...x.ticks.flatMap(([at, label]) => [
      svg("line", { class: "grid", x1: at, x2: at, y1: top, y2: bottom }),
      svg("text", { x: at, y: bottom + 17, "text-anchor": "middle" }, label),
    ]),
    ...y.ticks.flatMap(([at, label]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: at, y2: at }),
      svg("text", { x: left - 6, y: at + 4, "text-anchor": "end" }, label),
    ]),
    svg("rect", { class: "grid", fill: "none", x: left, y: top, width: right - left, height: bottom - top }),
    svg("text", { x: (left + right) / 2, y: PLOT.height - 6, "text-anchor": "middle" }, "step size"),
    svg("text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "relative error"),
    svg("polyline", { class: "curve", points: plotted.map(([step, error]) => `${x.place(step)},${height(error)}`).join(" ") }),
    ...plotted.map(([step, error]) =>
      svg("circle", { class: error === 0 ? "exact" : "point", cx: x.place(step), cy: height(error), r: 3.5 },
        svg("title", {}, `step ${brief(step)}, error ${brief(error)}`))),
  ];
  const caption = ["Dots: the error of the finite difference at each step."];
  if (discrepancy !== undefined) {
    // Zero lies on the lower edge, NaN and infinity on the upper.
    const at = Number.isFinite(discrepancy) ? height(Math.abs(discrepancy)) : top;
    const label = `rule's discrepancy ${brief(discrepancy)}`;
    shapes.push(
      svg("line", { class: "discrepancy", x1: left, x2: right, y1: at, y2: at }),
      svg("text", { class: "discrepancy-label", x: left + 6, y: at < top + 18 ? at + 16 : at - 6 }, label),
    );
    caption.push("A dashed line far above the lowest dots cannot be blamed on differencing.");
  }
  if (plotted.some(([, error]) => error === 0)) caption.push("Hollow dots are exactly zero.");
  if (plotted.length < steps.length) caption.push(`Steps with no finite estimate: ${steps.length - plotted.length}.`);
  return figure("Error against step size", PLOT.width, PLOT.height, shapes, caption.join(" "));
}

function indexText(flat, shape) {
  const index = [];
  for (const length of [...shape].reverse()) {
    index.unshift(flat % length);
    flat = Math.floor(flat / length);
  }
  return `[${index.join(",")}]`;
}

function entryFigure({ leaf = "", shape = [], wrong = [], wrong_complete: complete = false }) {
  const size = shape.reduce((product, length) => product * length, 1);
  const entries = wrong.filter((flat) => flat < size);
  if (!entries.length) return null;
  const wrapped = shape.length < 2 && size > MAP.vectorWrap;
  const columns = wrapped ? Math.max(MAP.vectorWrap, 10 ** Math.floor(Math.log10(size) / 2)) : (shape.at(-1) ?? 1);
  const rows = Math.ceil(size / columns);
  const [blockRows, blockColumns] = [Math.ceil(rows / MAP.rows), Math.ceil(columns / MAP.columns)];
  const [down, across] = [Math.ceil(rows / blockRows), Math.ceil(columns / blockColumns)];
  const tile = Math.min(MAP.largestTile, Math.floor(MAP.width / across), Math.floor(PLOT.height / down));

  const hits = new Map();
  for (const flat of entries) {
    const key = Math.floor(flat / columns / blockRows) * across + Math.floor((flat % columns) / blockColumns);
    if (!hits.has(key)) hits.set(key, flat);
  }
  const shapes = [];
  for (let key = 0; key < down * across; key++) {
    const [row, column] = [Math.floor(key / across), key % across];
    if (row * blockRows * columns + column * blockColumns >= size) break;
    const box = { x: column * tile + 1, y: row * tile + 1, width: tile - 2, height: tile - 2 };
    if (hits.has(key)) {
      const [inset, span] = [box.width / 4, box.width / 2];
      shapes.push(
        svg("rect", { class: "wrong", ...box }, svg("title", {}, leaf + indexText(hits.get(key), shape))),
        svg("path", { class: "cross", d: `M${box.x + inset} ${box.y + inset}l${span} ${span}m0 ${-span}l${-span} ${span}` }),
      );
    } else shapes.push(svg("rect", { class: complete ? "right" : "unjudged", ...box }));
  }

  const listed = entries.slice(0, MAP.listed).map((flat) => indexText(flat, shape));
  if (entries.length > MAP.listed) listed.push("...");
  const caption = [
    `Crossed: ${complete ? "" : "at least "}${entries.length} of ${size} wrong${shape.length ? `, at ${listed.join(" ")}` : ""}.`,
    entries.length < size && (complete ? "The others are right." : "The others were not judged one by one."),
    wrapped && `Wrapped at ${columns} entries a row.`,
    shape.length > 2 && "The leading axes are stacked as rows.",
    blockRows * blockColumns > 1 && `A tile stands for ${blockRows} by ${blockColumns} entries.`,
  ];
  const title = `Wrong entries${leaf && ` of ${leaf}`}, shape (${shape.join(", ")})`;
  return figure(title, across * tile, down * tile, shapes, caption.filter(Boolean).join(" "));
}
