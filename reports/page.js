// This file has the filters, keyboard movement and the detail view. It follows figures.js in one module.

const PAGE_ROWS = 10; // Page Up and Page Down move by this many rows.
const RESULTS_OPEN = 2; // This many of a cell's results start unfolded, and so do those with a doubt or a warning.

const sections = [...document.querySelectorAll(".matrix")];
const filters = document.getElementById("filters");
const dialog = document.getElementById("detail");
const rowsOf = (section) => [...section.querySelector("tbody").rows];
const checksOf = (section) => [...section.querySelectorAll("thead th")].slice(1).map((th) => th.textContent);
let details; // This is parsed when a cell is first opened, so that a large report loads at once.

function resultBody(result) {
  const evidence = result.evidence ?? {};
  const code = (text) => text && html("code", {}, text);
  const errorEstimate = evidence.bar === undefined ? "" : ` +- ${brief(evidence.bar)}`;
  const facts = [
    ["Worst entry", code(evidence.where)],
    ["Rule", evidence.got !== undefined && code(String(evidence.got))],
    ["Expected", evidence.expected !== undefined && code(`${evidence.expected}${errorEstimate}`)],
    ["Discrepancy", evidence.discrepancy !== undefined && brief(evidence.discrepancy)],
    ["Resolution", result.resolution !== undefined && `${brief(result.resolution)}: a larger relative error would have failed`],
    ["Unverified", code(result.unverified?.join(", "))],
    ["Differentiated", code(result.differentiated?.join(", "))],
    ["Computed in", result.computed_in],
    ["Raised", code(result.raised)],
    ...(result.warnings ?? []).map((warning) => ["Warning", warning]),
    ...(result.waivers ?? []).map((waiver) => ["Waiver", waiver]),
    ["Examples", String(result.count ?? 1)],
    ["Evaluations", result.evaluations && String(result.evaluations)],
    ...(result.notes ?? []).map((note) => ["Note", note]),
    ["Smallest input", code(result.input)],
    ["Replay", code(result.replay)],
  ].filter(([, value]) => value);
  return [
    result.reason && html("pre", {}, result.reason),
    html("dl", { class: "facts" }, facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    html("div", { class: "figures" }, stepFigure(evidence), entryFigure(evidence)),
  ];
}

function resultView(result, position) {
  const badge = html("span", { class: `badge ${result.status}` }, result.status);
  const view = html("details", {}, html("summary", {}, badge, " ", result.variant));
  const unfold = () => view.childElementCount === 1 && fill(view, {}, resultBody(result));
  view.addEventListener("toggle", unfold);
  view.open = position < RESULTS_OPEN || result.status === "inconclusive" || "warnings" in result;
  if (view.open) unfold();
  return view;
}

function showCell(table, row, column) {
  details ??= JSON.parse(document.getElementById("details").textContent);
  const results = details.cells[table][row][column].map((number) => details.results[number]);
  if (!results.length) return;
  const section = sections[table];
  const names = [rowsOf(section)[row].cells[0].textContent, section.querySelector("h3").textContent, checksOf(section)[column]];
  document.getElementById("detail-title").textContent = names.join(" \u00b7 ");
  document.getElementById("detail-body").replaceChildren(...results.map(resultView));
  dialog.showModal();
  dialog.scrollTop = 0;
}

// Each table is one stop for the Tab key; the arrow keys move within it.
function makeTabStop(cell) {
  cell.closest("tbody").querySelector("[tabindex]")?.removeAttribute("tabindex");
  cell.tabIndex = 0;
  return cell;
}

function neighbour(cell, key) {
  const rows = [...cell.closest("tbody").rows].filter((row) => !row.hidden);
  const last = cell.parentElement.cells.length - 1;
  const move = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-PAGE_ROWS, 0], PageDown: [PAGE_ROWS, 0], Home: [0, -last], End: [0, last],
  }[key];
  if (!move) return null;
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const row = rows[clamp(rows.indexOf(cell.parentElement) + move[0], 0, rows.length - 1)];
  return row.cells[clamp(cell.cellIndex + move[1], 1, last)];
}

function applyFilters() {
  const { spec, backend, subject, status, check } = Object.fromEntries(new FormData(filters));
  const part = spec.trim().toLowerCase();
  const statuses = status.split(" ");
  const wanted = (cell) => (status ? statuses.includes(cell.className) : cell.className !== "");
  let [shown, all] = [0, 0];
  for (const section of sections) {
    const column = checksOf(section).indexOf(check) + 1;
    const chosen = ["", section.dataset.backend].includes(backend) && ["", section.dataset.subject].includes(subject);
    const rows = rowsOf(section);
    for (const row of rows) {
      const cells = check ? [row.cells[column]] : [...row.cells];
      row.hidden = !(chosen && row.cells[0].textContent.toLowerCase().includes(part) && cells.some(wanted));
    }
    const visible = rows.filter((row) => !row.hidden);
    section.hidden = !visible.length;
    if (visible.length) makeTabStop(visible[0].cells[column || 1]);
    shown += visible.length;
    all += rows.length;
  }
  document.getElementById("shown").value = shown ? `${shown} of ${all} rows` : "No row matches.";
}

sections.forEach((section, table) => {
  const body = section.querySelector("tbody");
  const open = (cell) => {
    makeTabStop(cell).focus();
    showCell(table, cell.parentElement.sectionRowIndex, cell.cellIndex - 1);
  };
  body.addEventListener("click", ({ target }) => target.matches("td") && open(target));
  body.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const next = neighbour(event.target, event.key);
    if (next) makeTabStop(next).focus();
    else if (event.key === "Enter" || event.key === " ") open(event.target);
    else return;
    event.preventDefault();
  });
});
for (const button of document.querySelectorAll("[data-cell]")) {
  button.addEventListener("click", () => showCell(...button.dataset.cell.split("-").map(Number)));
}
for (const part of document.querySelectorAll(".scripted")) part.hidden = false;
filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
applyFilters();
