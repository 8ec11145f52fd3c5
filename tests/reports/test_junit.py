from xml.etree import ElementTree

from ruletest.reports.junit import RENDERER


def parsed(record):
    return ElementTree.fromstring(RENDERER.render(record).encode())


def test_each_cell_is_a_case_and_only_a_pass_is_bare(record):
    cases = {
        f"{case.get('classname')} {case.get('name')}": [(child.tag, child.get("type")) for child in case]
        for case in parsed(record).iter("testcase")
    }
    assert cases == {
        "jax.native.exp primal": [],
        "jax.native.exp forward": [("skipped", "known")],
        "jax.native.exp reverse": [("skipped", "inconclusive")],
        "torch.rule.exp reverse": [],
        "torch.rule.exp restore": [("skipped", "skipped")],
        "torch.rule.softplus reverse": [("failure", "fail")],
        "torch.rule.softplus adjoint": [("error", "error")],
    }


def test_the_counts_match_the_cases(record):
    root = parsed(record)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    assert set(root.attrib) == {"name", *tags}  # The JUnit schema forbids `skipped` here.
    for part in (root, *root):
        for count, tag in (tags if part is root else tags | {"skipped": "skipped"}).items():
            assert int(part.get(count)) == len(list(part.iter(tag)))


def test_a_failure_carries_its_explanation(record):
    failure = parsed(record).find(".//failure")
    assert failure.get("message") == "The rule is 0.5 times the true value."
    assert failure.text.startswith("FAIL  softplus  torch  reverse")


def test_hostile_text_stays_text(hostile, hostile_text):
    case = parsed(hostile).find(".//testcase")
    assert case.get("name") == hostile_text[1]
    assert hostile_text[1] in case.find("failure").text
