"""What qualifies a pass, in the words that every format uses: its warnings, its waivers and what it covered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ruletest._results.record.failures import clipped
from ruletest._results.result import Result
from ruletest._results.wording import counted, headline, listed, one_line, printable

from ._coverage import Table, subjects, warnings_of


def warnings(matrix: Iterable[Table]) -> list[str]:
    """One paragraph for each subject that has warnings, which names the check and the example behind each."""
    paragraphs = []
    for found in filter(None, map(warnings_of, subjects(matrix))):
        lines = []
        for result in dict.fromkeys(found.values()):
            lines.append(headline(result, "warning"))
            words = "\n".join(warning for warning, source in found.items() if source is result)
            lines += (f"  {line}" for line in printable(words).split("\n"))
        paragraphs.append(clipped("\n".join(lines)))
    return paragraphs


def scope(results: Sequence[Result]) -> str:
    """The paths in which the first derivative was verified, in which dtype and on which device, and the waivers."""
    sentences = []
    if verified := [result for result in results if result.differentiated]:
        paths = listed(path for result in verified for path in result.differentiated)
        sentences.append(f"Differentiated in {paths}{_computed_in(verified)}.")
    if waivers := dict.fromkeys(waiver for result in results for waiver in result.waivers):
        sentences.append(f"Waivers: {one_line('; '.join(waivers))}.")
    return clipped(" ".join(sentences))


def scopes(matrix: Iterable[Table]) -> list[str]:
    """One line for each subject that has something to say."""
    scopes = ((results[0], scope(results)) for results in subjects(matrix))
    return [f"{one_line(f'{r.spec}  {r.backend}  {r.subject}')}: {words}" for r, words in scopes if words]


def scope_of_run(matrix: Iterable[Table]) -> list[str]:
    """The same in counts, which take two lines however many subjects there are."""
    by_subject, lines = subjects(matrix), []
    paths = [{path for result in results for path in result.differentiated} for results in by_subject]
    if total := sum(map(len, paths)):
        where = _computed_in(result for results in by_subject for result in results if result.differentiated)
        lines.append(
            f"Differentiated in {counted(total, 'path')} of {counted(sum(map(bool, paths)), 'subject')}{where}."
        )
    # A waiver's name may be followed by a colon and the paths that it concerns.
    names = ({waiver.partition(":")[0] for result in results for waiver in result.waivers} for results in by_subject)
    if counts := Counter(name for some in names for name in some):
        parts = (f"{one_line(name)} ({counted(count, 'subject')})" for name, count in sorted(counts.items()))
        lines.append(f"Waivers: {', '.join(parts)}.")
    return lines


def _computed_in(results: Iterable[Result]) -> str:
    places = sorted({result.computed_in for result in results} - {""})
    return f", in {listed(places)}" if places else ""
