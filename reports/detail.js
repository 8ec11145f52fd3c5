// This file draws the dialog: a cell with its evidence, a whole rule, or the meaning of a check.

const RESULTS_OPEN = 1; // So many of a cell's results start unfolded, and so do those with a doubt or a warning.
const COPIED_FOR = 2000; // The copy button shows its answer for so many milliseconds.

let parsedDetails; // They are parsed when a cell is first opened, so that a large report loads at once.
const details = () => (parsedDetails ??= JSON.parse(byId("details").textContent));
const resultsOf = (row, column) => details().rows[row.number].cells[column].map((number) => details().results[number]);
const code = (text) => text && html("code", {}, text);

function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return html("dl", { class: "facts" }, given.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function replayView(command) {
  const text = code(command);
  const button = html("button", { type: "button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    let copied = true;
    try {
      await navigator.clipboard.writeText(command);
    } catch {
      // A CI server that serves the page over plain HTTP gives it no clipboard, but a selection can still be copied.
      getSelection().selectAllChildren(text);
      copied = document.execCommand("copy");
    }
    button.textContent = copied ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), COPIED_FOR);
  });
  return html("div", { class: "replay" }, html("span", { class: "muted" }, "To see it again, run this in the project's folder:"), text, button);
}

// This follows from the two numbers that stand beside it, so a reader can check it.
function relativeError({ got, expected, discrepancy }) {
  if (got === undefined || expected === undefined) return discrepancy === undefined ? undefined : Number(discrepancy);
  return Math.abs(got - expected) / (Math.abs(expected) || Math.abs(got) || 1);
}

function differenceText({ got, expected }) {
  const gap = Math.abs(got - expected);
  if (!Number.isFinite(gap)) return "";
  const share = Number(((100 * gap) / Math.abs(expected)).toPrecision(3));
  return `${Number(gap.toPrecision(3))}${Number.isFinite(share) ? `, which is ${share}% of the expected value` : ""}`;
}

// Digits beyond a number's error estimate are noise.
function numberText(value, error = 0) {
  if (!Number.isFinite(value)) return String(value);
  const digits = Math.ceil(Math.log10(Math.abs(value) / error)) || 1;
  return String(Number(value.toPrecision(Math.min(Math.max(digits, 3), 10))));
}

function resultBody(result) {
  const evidence = result.evidence ?? {};
  const notes = [...(result.notes ?? [])];
  const listedAs = result.status === "known" && notes.shift();
  const estimate = evidence.bar === undefined ? "" : ` \u00b1 ${twoDigits(evidence.bar)}`;
  return [
    listedAs && html("p", { class: "notice" }, `Listed as a known failure: ${listedAs}`),
    result.reason && html("pre", {}, result.reason),
    (result.warnings ?? []).map((warning) => html("p", { class: "notice" }, `Warning: ${warning}`)),
    result.replay && replayView(result.replay),
    facts([
      ["Worst entry", code(evidence.where)],
      ["Got", evidence.got !== undefined && code(numberText(evidence.got))],
      ["Expected", evidence.expected !== undefined && code(numberText(evidence.expected, evidence.bar) + estimate)],
      ["Difference", differenceText(evidence)],
      ["Smallest input", code(result.input)],
      ["Resolution", result.resolution !== undefined && `${twoDigits(result.resolution)}: about the least error that would have shown, relative to the largest entry`],
      ["Unverified", code(result.unverified?.join(", "))],
      ["Differentiated", code(result.differentiated?.join(", "))],
      ["Computed in", result.computed_in],
      ["Raised", code(result.raised)],
      ...(result.waivers ?? []).map((waiver) => ["Waiver", waiver]),
      ["Evaluations", result.evaluations && grouped(result.evaluations)],
      ...notes.map((note) => ["Note", note]),
    ]),
    html("div", { class: "figures" },
      heatFigure(evidence), stepFigure(evidence.ladder, relativeError(evidence)), entryFigure(evidence)),
  ];
}

function resultView(result, position) {
  const count = html("span", { class: "muted" }, counted(result.count ?? 1, "example"));
  const fold = html("details", {}, html("summary", {}, badge(result.status, result.status), " ", result.variant, count));
  const unfold = () => fold.childElementCount === 1 && fill(fold, {}, resultBody(result));
  fold.addEventListener("toggle", unfold);
  fold.open = position < RESULTS_OPEN || result.status === "inconclusive" || "warnings" in result || "unverified" in result;
  if (fold.open) unfold();
  return fold;
}

function whyNotRun(row, column) {
  const { name, level } = checks[column];
  const lowest = name === "compiled" && row.backend === "torch" ? "deep" : level; // Its compiler is slow.
  return `This check was not run. It runs from the ${lowest} level on, unless an option leaves it out.`;
}

// The results of a skipped cell come with the commonest reason first.
function gistOf(row, column) {
  const [first] = resultsOf(row, column);
  if (!first) return row.cells[column][0] === "never-called" ? "Nothing called this rule." : whyNotRun(row, column);
  return (first.status === "known" ? first.notes?.[0] : first.reason?.split("\n")[0]) ?? "";
}

function skippedView(results) {
  const reasons = groupedBy(results, (result) => result.reason ?? "");
  const examples = (some) => sum(some.map((result) => result.count ?? 1));
  reasons.sort(([, a], [, b]) => examples(b) - examples(a));
  return html("ul", { class: "reasons" }, reasons.map(([reason, some]) =>
    html("li", {}, badge("skipped"), " ", reason, " ", html("span", { class: "muted" }, `(${counted(examples(some), "example")})`))));
}

function cellDetail(row, check) {
  const results = resultsOf(row, check.column);
  const isPlainSkip = (result) => result.status === "skipped" && !result.unverified && !result.warnings && !result.notes;
  const [skipped, judged] = [results.filter(isPlainSkip), results.filter((result) => !isPlainSkip(result))];
  const skips = skipped.length > 0 && skippedView(skipped);
  const leads = row.cells[check.column][0] === "skipped";
  return [
    facts([[check.name, check.meaning], [row.subject, subjectMeaning(row) && `This is ${subjectMeaning(row)}.`]]),
    !results.length && html("p", { class: "notice" }, gistOf(row, check.column)),
    leads && skips, judged.map(resultView), !leads && skips,
    html("p", {}, link({ open: row.id }, {}, `All the checks of ${row.spec}`)),
  ];
}

function ruleDetail(row) {
  const { scope } = details().rows[row.number];
  const uncalled = row.remarks.find(({ kind }) => kind === "never-called");
  const entry = ({ column }) =>
    html("li", {}, badge(row.cells[column][0], row.cells[column].map((tag) => index.marks[tag][0]).join(" ")),
      checkLink(row, column), html("span", { class: "muted" }, gistOf(row, column)));
  return [
    facts([
      [row.subject, subjectMeaning(row) && `This is ${subjectMeaning(row)}.`],
      ["File", code(row.file)], ["Family", row.family], ["Time", duration(row.seconds)], ["Verified", scope],
    ]),
    uncalled
      ? html("p", { class: "notice" }, `Nothing called this rule, so it was not checked. ${uncalled.text}`)
      : html("ul", { class: "entries outline" }, checks.map(entry)),
  ];
}

// This gives the dialog's title and content, or nothing if the address opens no dialog.
function dialogContent() {
  if (!view.open && !view.about) return null;
  const about = checkNamed(view.about);
  if (about) {
    const only = link(filtering({ check: about.name, at: "coverage" }), {}, "Show only this check");
    return [`${about.name}: ${about.phrase}`, [html("p", {}, about.meaning), html("p", {}, only)]];
  }
  const [row, check] = [rows.find(({ id }) => id === view.open), checkNamed(view.cell)];
  if (!row) return ["Not in this report", html("p", {}, "The link names ", code(view.open || view.about), ", which this run does not have.")];
  const title = `${row.spec} \u00b7 ${row.backend} / ${row.subject}`;
  return check ? [`${title} \u00b7 ${check.name}`, cellDetail(row, check)] : [title, ruleDetail(row)];
}
