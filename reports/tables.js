// This file draws the coverage by family and by rule, and moves the keyboard's focus within the second.

const PAGE_LENGTH = 100; // Only one page of rows is drawn, so the size of a report hardly slows it.
const FAMILIES_LISTED = 12;
const JUMP = 10; // Page Up and Page Down move by this many rows.

// A rule counts once, under the first of these outcomes that one of its cells has.
const OUTCOMES = [
  { tag: "failing", word: "failed", statuses: FAILING, always: true },
  { tag: "known", word: "known", statuses: ["known"] },
  { tag: "pass", word: "passed", statuses: ["pass"], always: true },
  { tag: "inconclusive", word: "inconclusive", statuses: ["inconclusive"] },
  { tag: "skipped", word: "skipped", statuses: ["skipped"] },
  { tag: "never-called", word: "never called", statuses: ["never-called"] },
  { tag: "not-run", word: "not run", statuses: ["not-run"] },
];
const timed = rows.some((row) => row.seconds !== null);

// A table that is wider than the page scrolls in a frame of its own, within which both kinds of label stay in sight.
const fit = (frame) => frame.classList.toggle("scrolls", frame.firstChild.offsetWidth > frame.offsetWidth);
const fitting = new ResizeObserver((changes) => changes.forEach(({ target }) => fit(target)));

function framed(table) {
  const frame = html("div", { class: "frame" }, table);
  fitting.observe(frame);
  return frame;
}

function outcomeOf(row) {
  const cells = view.check ? [row.cells[checkNamed(view.check).column]] : row.cells;
  return OUTCOMES.find(({ statuses }) => cells.some(([status]) => statuses.includes(status)));
}
const countOf = (outcome, some) => some.filter((row) => outcomeOf(row) === outcome).length;

function familyRow(label, some, outcomes) {
  const count = (value, tag) => html("td", { class: value ? `count-${tag}` : "muted" }, grouped(value));
  const totals = outcomes.map((outcome) => [countOf(outcome, some), outcome.tag]);
  const bar = totals.map(([total, tag]) => total > 0 && html("span", { class: `bar-${tag}`, style: `flex:${total}` }));
  return html("tr", {},
    html("th", { scope: "row" }, label),
    count(some.length, "rules"),
    totals.map(([total, tag]) => count(total, tag)),
    timed && html("td", {}, duration(sum(some.map((row) => row.seconds ?? 0)))),
    html("td", {}, html("span", { class: "bar" }, bar)));
}

function groupedBy(some, key) {
  const groups = new Map();
  for (const row of some) (groups.get(key(row)) ?? groups.set(key(row), []).get(key(row))).push(row);
  return [...groups].sort(([a], [b]) => a.localeCompare(b));
}

function drawFamilies(selected) {
  byId("families").hidden = !selected.length;
  const outcomes = OUTCOMES.filter((outcome) => outcome.always || countOf(outcome, selected));
  const families = groupedBy(selected, (row) => row.family).map(([name, some]) => [name, some, countOf(OUTCOMES[0], some)]);
  families.sort(([, , a], [, , b]) => b - a);
  const [entries, more] = firstOf("families", families, FAMILIES_LISTED, "families");
  const engines = groupedBy(selected, (row) => `${row.backend} / ${row.subject}`);
  const only = (changes, label) => link(filtering({ ...changes, at: "coverage" }), {}, label);
  const headings = ["family", "rules", ...outcomes.map(({ word }) => word), timed && "time", "share"];
  replaceContent(byId("families"),
    html("h2", {}, "Coverage by family"),
    html("p", { class: "muted" }, "A family is a spec file, a test file or a module. Each rule counts once, under its worst outcome, and families with failures come first."),
    framed(html("table", { class: "sums" },
      html("thead", {}, html("tr", {}, headings.map((text) => text && html("th", { scope: "col" }, text)))),
      html("tbody", {}, entries.map(([family, some]) => familyRow(only({ family }, family), some, outcomes))),
      html("tfoot", {},
        engines.length > 1 && engines.map(([title, some]) => familyRow(only({ backend: some[0].backend, subject: some[0].subject }, `all on ${title}`), some, outcomes)),
        familyRow("all", selected, outcomes)))),
    more);
}

function cellView(row, column) {
  const [status, ...others] = row.cells[column];
  const marks = [status, ...others].map((tag) => index.marks[tag][0]);
  const tone = status === "pass" && others.includes("warning") ? "warning" : status;
  const title = status === "not-run" ? whyNotRun(row, column) : [status, ...others].map((tag) => index.marks[tag][1]).join("; ");
  const found = view.status && cellMatches(row, column) ? " found" : "";
  return html("td", { class: tone + found }, link(opening(row, column), { tabindex: -1, title }, marks.join(" ")));
}

function ruleRow(row, columns) {
  const uncalled = row.cells[0][0] === "never-called";
  return html("tr", {},
    html("th", { scope: "row" }, link({ open: row.id }, { tabindex: -1 }, html("span", { class: "name" }, row.spec), " ", whose(row))),
    uncalled
      ? html("td", { class: "never-called", colspan: columns.length }, link({ open: row.id }, { tabindex: -1 }, "never called"))
      : columns.map(({ column }) => cellView(row, column)),
    timed && html("td", { class: "time" }, duration(row.seconds)));
}

function pager(page, pages, total) {
  const turn = (to, id, text) => to >= 1 && to <= pages && link({ page: to > 1 ? String(to) : "", at: "coverage" }, { id }, text);
  const range = `Rules ${grouped((page - 1) * PAGE_LENGTH + 1)} to ${grouped(Math.min(page * PAGE_LENGTH, total))} of ${grouped(total)}`;
  return html("nav", { class: "pager", "aria-label": "Pages" }, range, turn(page - 1, "previous", "Previous"), turn(page + 1, "next", "Next"));
}

function drawRules(selected) {
  if (!selected.length) return replaceContent(byId("matrix"), html("p", {}, "No rule matches."));
  const slowest = view.sort === "time";
  const ordered = slowest ? [...selected].sort((a, b) => b.seconds - a.seconds) : selected;
  const pages = Math.ceil(ordered.length / PAGE_LENGTH);
  const page = Math.min(Math.max(Number.parseInt(view.page, 10) || 1, 1), pages);
  const columns = checks.filter(({ name, ran }) => (view.check ? name === view.check : ran));
  const label = (changes, attributes, text, sort) =>
    html("th", { scope: "col", "aria-sort": sort }, link(changes, { tabindex: -1, ...attributes }, text));
  const table = html("table", { class: "matrix", role: "grid", "aria-label": "Coverage by rule" },
    html("thead", {}, html("tr", {},
      label({ sort: "", page: "" }, { id: "by-name", title: "Sort by name, failures first" }, "spec"),
      columns.map(({ name, meaning }) => label({ about: name }, { title: meaning }, name)),
      timed && label({ sort: slowest ? "" : "time", page: "" }, { id: "by-time", title: "Sort by time" }, slowest ? "time \u2193" : "time", slowest ? "descending" : undefined))),
    html("tbody", {}, ordered.slice((page - 1) * PAGE_LENGTH, page * PAGE_LENGTH).map((row) => ruleRow(row, columns))));
  table.tBodies[0].querySelector("td a").tabIndex = 0;
  table.addEventListener("keydown", moveFocus);
  table.addEventListener("focusin", ({ target }) => {
    table.querySelector('[tabindex="0"]').tabIndex = -1;
    target.tabIndex = 0;
  });
  const chosen = FILTERS.filter((key) => view[key]).map((key) => `${key === "q" ? "search" : key} "${view[key]}"`);
  const reminder = html("p", {}, `${grouped(selected.length)} of ${counted(rows.length, "rule")}, for ${chosen.join(", ")}. `,
    link(filtering({ ...blank(FILTERS), at: "coverage" }), {}, "Show all rules"));
  replaceContent(byId("matrix"), isFiltered() && reminder, framed(table), pages > 1 && pager(page, pages, ordered.length));
}

// The table is one stop for the Tab key, and the arrow keys move within it.
function moveFocus(event) {
  const cell = event.target.closest("td, th");
  const far = cell.parentElement.cells.length;
  const move = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-JUMP, 0], PageDown: [JUMP, 0], Home: [0, -far], End: [0, far],
  }[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey || !(move || event.key === " ")) return;
  event.preventDefault();
  if (!move) return event.target.click();
  const within = (all, place) => all[Math.min(Math.max(place, 0), all.length - 1)];
  const row = within(event.currentTarget.rows, cell.parentElement.rowIndex + move[0]);
  const next = within(row.querySelectorAll("a"), cell.cellIndex + move[1]);
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: "nearest", inline: "nearest" });
}
