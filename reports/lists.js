// This file draws the lists above the tables: failures, warnings, waivers, inconclusive examples and uncalled rules.

const LISTED = 5; // A list starts with so many entries, so that the tables stay near.
const FAILURES_LISTED = 20;
const FAILURES_ON_SCREEN = 3; // More entries than this may not fit the first screen, so their names go before them.

const badge = (tag, text = index.marks[tag][0]) => html("span", { class: `badge ${tag}`, title: index.marks[tag][1] }, text);
const opening = (row, column) => ({ open: row.id, cell: checks[column]?.name ?? "" });
const subjectMeaning = (row) => (Object.hasOwn(index.subjects, row.subject) ? index.subjects[row.subject] : undefined);
const whose = (row) => html("span", { class: "whose", title: subjectMeaning(row) }, `${row.backend} / ${row.subject}`);

// These are the rows that have remarks of a kind in the cells that the filters select, each with those remarks.
function remarked(selected, kind) {
  const wanted = (row) => row.remarks.filter((remark) => remark.kind === kind && cellMatches(row, remark.column));
  return selected.map((row) => [row, wanted(row)]).filter(([, remarks]) => remarks.length);
}

function heading(title, shown, all) {
  const count = shown === all ? grouped(all) : `${grouped(shown)} of ${grouped(all)}`;
  return html("h2", {}, title, " ", html("span", { class: "muted" }, `(${count})`));
}

// This gives the first entries of a section, and a link to the rest.
function firstOf(id, entries, most, noun = "rules") {
  if (entries.length <= most) return [entries];
  const all = view.all === id;
  const toggle = link({ all: all ? "" : id, at: all ? id : "" }, { id: `all-${id}` }, all ? "Show fewer" : `Show all ${grouped(entries.length)} ${noun}`);
  return [all ? entries : entries.slice(0, most), html("p", {}, toggle)];
}

function checkLink(row, column) {
  const { name, phrase, meaning } = checks[column];
  return link(opening(row, column), { title: meaning }, name, html("span", { class: "phrase" }, ` (${phrase})`));
}
const checkLinks = (row, remarks) => remarks.map(({ column }, place) => [place > 0 && ", ", checkLink(row, column)]);

function failureEntry([row, remarks]) {
  const [{ column, text }] = remarks;
  return html("li", {},
    badge(row.cells[column][0]),
    html("span", {}, link(opening(row, column), { class: "name" }, row.spec), " ", whose(row)),
    html("span", { class: "where" }, checkLinks(row, remarks)),
    html("code", { class: "gist" }, text));
}

// A name stands once, for all the engines on which it fails.
function failingNames(found) {
  const first = new Map();
  for (const [row, [{ column }]] of found) if (!first.has(row.spec)) first.set(row.spec, opening(row, column));
  return html("ul", { class: "names" }, [...first].map(([spec, changes]) => html("li", {}, link(changes, {}, spec))));
}

function drawFailures(selected) {
  if (!byId("failures")) return;
  const found = remarked(selected, "failure").sort(([one], [other]) => one.place - other.place);
  const [entries, more] = firstOf("failures", found, FAILURES_LISTED);
  const subjects = Object.entries(index.subjects).filter(([name]) => found.some(([row]) => row.subject === name));
  replaceContent(byId("failures"),
    heading("Failures", found.length, rows.filter(isFailing).length),
    !found.length && html("p", { class: "muted" }, "The filters hide every failure."),
    found.length > FAILURES_ON_SCREEN && failingNames(found),
    html("ul", { class: "entries" }, entries.map(failureEntry)),
    more,
    html("p", { class: "muted" }, subjects.map(([name, meaning]) => [html("strong", {}, name), ` is ${meaning}. `])));
}

const REMARKS = [
  ["warnings", "warning", "Warnings", "The numbers are right here, but the rule is fragile. Only a strict run fails on these."],
  ["uncalled", "never-called", "Never called", "The package defines these, and nothing called them, so nothing was checked."],
  ["doubts", "inconclusive", "Inconclusive examples", "The numbers of these examples cannot decide. A check passes if another example does."],
  ["waivers", "waiver", "Waivers", "The function itself showed why part of a check cannot apply, as at a kink. The rest was checked."],
];

function drawRemarks(selected) {
  for (const [id, kind, title, meaning] of REMARKS) {
    const another = view.status !== kind && REMARKS.some(([, other]) => other === view.status);
    const found = another ? [] : remarked(selected, kind);
    byId(id).hidden = !found.length;
    const [entries, more] = firstOf(id, found, LISTED);
    const entry = ([row, remarks]) =>
      html("li", {},
        html("span", {}, link(opening(row, remarks[0].column), { class: "name" }, row.spec), " ", whose(row)),
        html("span", {}, groupedBy(remarks, ({ text }) => text).map(([text, alike]) =>
          html("span", { class: "remark" }, kind !== "never-called" && [checkLinks(row, alike), ": "], text))));
    replaceContent(byId(id),
      html("h2", {}, title, " ", html("span", { class: "muted" }, `(${counted(found.length, "rule")})`)),
      html("p", { class: "muted" }, meaning),
      html("ul", { class: "entries remarks" }, entries.map(entry)),
      more);
  }
}
