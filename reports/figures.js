// This file draws the dialog's figures from a result's evidence. Numbers may arrive as "NaN" or "Infinity".

const PLOT = { width: 470, height: 270, left: 62, right: 20, top: 14, bottom: 42, ticks: 6 };
// A larger array is shown in blocks, so that a single wrong entry stays visible.
const MAP = { width: 460, columns: 32, rows: 18, largestTile: 28, vectorWrap: 20, listed: 8 };
const HEAT = { width: 470, left: 66, right: 6, top: 4, bottom: 40, height: 224, tallestCell: 28, ticks: 4 };
// A cell takes the colour of the first of these bounds that it stays below. Up to 2 is the scatter of rounding itself.
const HEAT_STEPS = [[2, "under 2"], [4, "2 to 4"], [16, "4 to 16"], [256, "16 to 256"], [Infinity, "over 256"]];

const plottable = (value) => Number.isFinite(value) && value > 0;

function figure(title, width, height, shapes, ...caption) {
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

function stepFigure(steps = [], discrepancy) {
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
        svg("title", {}, `step ${twoDigits(step)}, error ${twoDigits(error)}`))),
  ];
  const caption = ["Dots: the error of the finite difference at each step."];
  if (discrepancy !== undefined) {
    // Zero lies on the lower edge, NaN and infinity on the upper.
    const at = Number.isFinite(discrepancy) ? height(Math.abs(discrepancy)) : top;
    const label = `the rule's error ${twoDigits(discrepancy)}`;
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

function heatFigure({ leaf = "", shape = [], heat = [], heat_unit: unit = "" }) {
  if (!heat[0]?.length) return null;
  const [down, across] = [heat.length, heat[0].length];
  const rows = Math.max(down, shape.slice(0, -1).reduce((product, length) => product * length, 1));
  const columns = Math.max(across, shape.at(-1) ?? 1);
  const start = (part, parts, length) => Math.floor((part * length) / parts);
  const span = (part, parts, length, noun) => {
    const [first, last] = [start(part, parts, length), start(part + 1, parts, length) - 1];
    return first === last ? `${noun} ${first}` : `${noun}s ${first} to ${last}`;
  };
  const [width, height] = [(HEAT.width - HEAT.left - HEAT.right) / across, Math.min(HEAT.tallestCell, HEAT.height / down)];
  const bottom = HEAT.top + down * height;

  const cells = heat.flatMap((values, row) => values.map((given, column) => {
    const value = Number.isNaN(Number(given)) ? Infinity : Number(given);
    const place = `${span(row, down, rows, "row")}, ${span(column, across, columns, "column")}`;
    const size = Number.isFinite(value) ? `${Number(value.toPrecision(3))} ${unit}` : "not finite";
    return { row, column, value, words: `${place}: ${size}` };
  }));
  // An infinite cell is below no bound, and takes the colour after the last.
  const step = (value) => (Number.isFinite(value) ? HEAT_STEPS.findIndex(([bound]) => value < bound) : HEAT_STEPS.length);
  const ticks = (parts) => [...new Set(Array.from({ length: HEAT.ticks }, (_, tick) => start(tick, HEAT.ticks, parts)))];
  const shapes = [
    cells.map(({ row, column, value, words }) =>
      svg("rect", { class: `heat heat-${step(value)}`, x: HEAT.left + column * width, y: HEAT.top + row * height, width, height }, svg("title", {}, words))),
    svg("rect", { class: "grid", fill: "none", x: HEAT.left, y: HEAT.top, width: across * width, height: down * height }),
    ticks(across).map((part) => svg("text", { x: HEAT.left + part * width, y: bottom + 15 }, String(start(part, across, columns)))),
    ticks(down).map((part) => svg("text", { x: HEAT.left - 5, y: HEAT.top + part * height + 10, "text-anchor": "end" }, String(start(part, down, rows)))),
    across > HEAT.ticks && svg("text", { x: HEAT.width - HEAT.right, y: bottom + 15, "text-anchor": "end" }, String(columns - 1)),
    down > 2 * HEAT.ticks && svg("text", { x: HEAT.left - 5, y: bottom, "text-anchor": "end" }, String(rows - 1)),
    svg("text", { x: HEAT.left + (across * width) / 2, y: bottom + 33, "text-anchor": "middle" }, "column (the last axis)"),
    svg("text", { transform: `translate(12 ${(HEAT.top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "row"),
  ];
  const labels = [...HEAT_STEPS.map(([, words]) => words), "not finite"];
  const legend = labels.map((words, place) => html("span", {}, html("span", { class: `swatch heat-${place}` }), words));
  const worst = cells.reduce((most, cell) => (cell.value > most.value ? cell : most));
  const stacked = shape.length > 2 ? " The leading axes are stacked as rows." : "";
  return figure(`Error by region${leaf && ` of ${leaf}`}, shape (${shape.join(", ")})`, HEAT.width, bottom + HEAT.bottom, shapes,
    html("span", { class: "scale" }, legend), `Colour: ${unit || "the size of the error"}; about 1 is right. The worst region is ${worst.words}.${stacked}`);
}
