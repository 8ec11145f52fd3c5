// This file draws the view that the address names, and turns the reader's actions into addresses.

const filters = byId("filters");
const dialog = byId("detail");
const SECTIONS = {
  failures: "Failures", warnings: "Warnings", uncalled: "Never called", families: "By family", coverage: "By rule",
  doubts: "Inconclusive", waivers: "Waivers", checks: "The checks", run: "This run",
};
const WIDE = "(min-width: 701px)"; // On a narrower screen, the legend would fill it.
const VISITED = "visited"; // This is the state of each entry of the history that the page has shown.
const OPENED = "opened"; // This is its state instead if the entry opened the dialog over the entry before it.
let drawn = {}; // This is the view that the page shows.
let typing = false; // The last entry of the history is a search that the reader is still typing.

function drawFilters(selected) {
  for (const key of FILTERS) if (filters[key].value !== view[key]) filters[key].value = view[key];
  byId("clear").hidden = !isFiltered();
  byId("shown").value = isFiltered() ? `${grouped(selected.length)} of ${counted(rows.length, "rule")}` : "";
  const chosen = FILTERS.filter((key) => key !== "q" && view[key]).length;
  byId("unfold").textContent = chosen ? `Filters (${chosen})` : "Filters";
}

function drawPage() {
  const focused = document.activeElement.id;
  const selected = selectRows();
  fitting.disconnect();
  for (const part of [drawFilters, drawFailures, drawRemarks, drawFamilies, drawRules]) part(selected);
  // Someone who searches wants the rows first, and someone who does not wants the overview.
  byId(view.q || view.family ? "contents" : "families").after(byId("coverage"));
  const present = [...document.querySelectorAll("main > section:not([hidden])")].filter(({ id }) => id in SECTIONS);
  replaceContent(byId("contents"), present.map(({ id }) => link({ at: id }, {}, SECTIONS[id])));
  // A frame that scrolls is shorter, so the frames must be fitted before a jump measures the page.
  document.querySelectorAll("main .frame").forEach(fit);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function drawDialog() {
  const content = dialogContent();
  if (!content) return dialog.close();
  byId("detail-title").textContent = content[0];
  replaceContent(byId("detail-body"), content[1]);
  if (!dialog.open) dialog.showModal();
  else dialog.querySelector("button").focus();
  dialog.scrollTop = 0;
}

// The page behind the dialog is drawn again only if it changes, so that the focus can return to its cell.
function draw() {
  view = viewAt(location.hash);
  const changed = (keys) => keys.some((key) => view[key] !== drawn[key]);
  if (changed([...FILTERS, ...TABLE, ...PLACE])) drawPage();
  if (changed(DIALOG)) drawDialog();
  drawn = view;
}

// The keyboard carries on from the section that the reader has jumped to.
function jump() {
  if (!Object.hasOwn(SECTIONS, view.at) || !byId(view.at) || dialog.open) return;
  byId(view.at).tabIndex = -1;
  byId(view.at).focus({ preventScroll: true });
  byId(view.at).scrollIntoView();
}

// The dialog is one entry of the history, however many links are followed in it.
function go(hash, { replace = dialog.open } = {}) {
  const opens = DIALOG.some((key) => viewAt(hash)[key]);
  const state = !opens ? VISITED : replace ? history.state : OPENED;
  if (hash !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](state, "", hash);
  typing = false;
  draw();
}

// The address changes at once. Then the dialog's entry is left behind, so that Back does not open it again.
function closeDialog() {
  const hasOwnEntry = history.state === OPENED;
  go(address({}), { replace: true });
  if (hasOwnEntry) history.back();
}

// A new address leads to its section. After Back or a reload, the browser returns to where the reader was.
function arrive() {
  typing = false;
  draw();
  if (history.state) return;
  jump();
  history.replaceState(VISITED, "");
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest('a[href^="#"]');
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const at = view.at;
  go(anchor.getAttribute("href"));
  if (view.at !== at || anchor.matches("nav a, #counts a, .sums a")) jump();
});
filters.addEventListener("input", ({ target }) => {
  go(address(filtering({ [target.name]: target.value })), { replace: typing && target.name === "q" });
  typing = target.name === "q";
});
filters.addEventListener("change", () => (typing = false));
filters.addEventListener("submit", (event) => event.preventDefault());
byId("unfold").addEventListener("click", ({ target }) => target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") === "false"));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filters.q.select();
  filters.q.focus();
});
// These come before the "close" event, by which time the reader may have gone elsewhere.
for (const type of ["cancel", "submit"]) {
  dialog.addEventListener(type, (event) => {
    event.preventDefault();
    closeDialog();
  });
}
dialog.addEventListener("close", () => dialog.open || closeDialog());
addEventListener("hashchange", arrive);
byId("legend").open = matchMedia(WIDE).matches;
arrive();
