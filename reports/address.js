// Every view is a function of the address after the "#", so that a link opens it and Back returns to the last.

const FILTERS = ["q", "status", "backend", "subject", "family", "check"];
const TABLE = ["sort", "page"];
const PLACE = ["all", "at"]; // These are the list that is shown whole, and the section that is scrolled to.
const DIALOG = ["open", "cell", "about"];
const KEYS = [...FILTERS, ...TABLE, ...PLACE, ...DIALOG];

const blank = (keys) => Object.fromEntries(keys.map((key) => [key, ""]));

function viewAt(hash) {
  const given = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""]));
}

let view = viewAt(location.hash);

// This is the address of the present view with some changes. The dialog stays open only if they say so.
function address(changes) {
  const next = { ...view, ...blank(DIALOG), ...changes };
  const pairs = new URLSearchParams(KEYS.filter((key) => next[key]).map((key) => [key, next[key]]));
  return `#${String(pairs).replaceAll("%2F", "/")}`;
}

const isFiltered = () => FILTERS.some((key) => view[key]);

// Another selection starts on its first page.
const filtering = (changes) => ({ ...blank(["page", ...PLACE]), ...changes });
const link = (changes, attributes, ...children) => html("a", { href: address(changes), ...attributes }, children);
