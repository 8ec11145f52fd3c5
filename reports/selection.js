// This file reads the report's index, and finds the rows that the filters and the search select.

const index = JSON.parse(byId("index").textContent);
const checks = index.checks.map(([name, phrase, meaning, level, ran], column) => ({ name, phrase, meaning, level, ran, column }));
const FAILING = ["fail", "error", "unverified"];

const rows = index.rows.map((row, number) => ({
  ...row,
  number,
  id: `${row.spec}/${row.backend}/${row.subject}`,
  cells: row.kinds.map((kind) => index.kinds[kind]), // Each is a list of tags, and the first is the cell's status.
  remarks: (row.remarks ?? []).map(([kind, column, text]) => ({ kind, column, text })),
}));
const isFailing = (row) => row.remarks[0]?.kind === "failure";
const checkNamed = (name) => checks.find((check) => check.name === name);

function cellMatches(row, column) {
  if (view.check && checks[column].name !== view.check) return false;
  const tags = row.cells[column];
  return view.status === "failing" ? FAILING.includes(tags[0]) : !view.status || tags.includes(view.status);
}

const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

// A search also finds a row by what the lists above the table say of it.
function searchText(row) {
  const remarks = row.remarks.flatMap(({ column, text }) => [checks[column].name, text]);
  return (row.text ??= [row.spec, row.backend, row.subject, row.family, row.file, ...remarks].join(" ").toLowerCase());
}

// Exact names come first, where "layer norm" is exact for layer_norm. Then come names that start with a word, and so on.
function rank(row, words) {
  const name = row.spec.toLowerCase();
  const last = name.split(/[.:]/).at(-1); // A qualified name is known by its last part.
  const rest = words.filter((word) => word !== row.backend.toLowerCase() && word !== row.subject.toLowerCase());
  const tests = [
    () => [rest.join("_"), rest.join(" "), words.join("_")].some((whole) => whole === name || whole === last),
    () => words.includes(name) || words.includes(last),
    () => words.some((word) => last.startsWith(word)),
    () => words.some((word) => name.includes(word)),
    () => true,
  ];
  return tests.findIndex((test) => test());
}

// The best matches come first, and among equals the failing rows.
function selectRows() {
  const words = wordsOf(view.q);
  const chosen = rows.filter(
    (row) =>
      ["backend", "subject", "family"].every((key) => !view[key] || row[key] === view[key]) &&
      words.every((word) => searchText(row).includes(word)) &&
      checks.some(({ column }) => cellMatches(row, column)),
  );
  const ranks = new Map(chosen.map((row) => [row, words.length && rank(row, words)]));
  return chosen.sort((a, b) => ranks.get(a) - ranks.get(b) || isFailing(b) - isFailing(a));
}
