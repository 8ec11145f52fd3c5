"""Reports name files from the top of the project, and give the time of each item."""

import pytest

RAISES = "raise RuntimeError(f'cannot read {__file__}')"


@pytest.mark.medium
@pytest.mark.parametrize(
    ("command", "cwd"),
    [
        ("ruletest run -n 0 a.py --out ../../out", "specs/deep"),
        ("ruletest run -n 0 'mon projet é/specs' --out 'mon projet é/out'", ".."),
        ("pytest deep --ruletest-out ../out", "specs"),
    ],
)
def test_paths_are_the_projects_from_any_folder(project, command, cwd):
    project.specs("specs/deep/a.py", project.rule("right"), project.rule("raises", body=RAISES))
    project.known({"spec": "right"})
    project.run(command, 1, cwd=cwd)
    report = project.report("out")
    failure = next(result for result in report["results"] if result["status"] == "fail")
    assert failure["replay"].startswith("ruletest run specs/deep/a.py -k raises")
    assert "cannot read specs/deep/a.py\nat specs/deep/a.py:" in failure["reason"]
    assert report["notices"][0].startswith("known-failures.toml:3: Stale")
    assert [(item["spec"], item["file"]) for item in report["items"]] == [
        ("raises", "specs/deep/a.py"),
        ("right", "specs/deep/a.py"),
    ]
    assert all(item["seconds"] > 0 for item in report["items"])
    for file in (project.root / "out").glob("[a-z]*"):
        assert "mon projet" not in file.read_text("utf-8"), file.name


@pytest.mark.medium
def test_a_replay_command_works_in_a_folder_of_the_project(project):
    project.specs("specs/a.py", project.rule("halved", slope="x.a"))
    assert "FAIL  halved" in project.run("ruletest run specs/a.py -n 0", 1, cwd="specs")
