import base64
import csv
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from viac_ray.cli.main import app
from viac_ray.errors import UserError

HOSTILE = "=1+1<script>alert(1)</script>_%&$\\x{$"
WITHOUT_TORCH_OR_RAY = """
import sys
from viac_ray.cli.main import app
app(standalone_mode=False)
assert not {"torch", "ray"} & set(sys.modules)
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def report(made_up, out, *options):
    arguments = [made_up.sweep.name, "--storage", str(made_up.sweep.storage), "--out", str(out), *options]
    result = CliRunner().invoke(app, ["report", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return Page(out / "index.html"), result.output


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.glob("*/*")}


def test_the_page_stands_alone_and_links_every_file_without_torch_or_ray(made_up, tmp_path):
    metrics = {"bias/mean": [1, 2, 3], "train/target_gap": [0.1, 0.2, 0.3]}
    for env in ("hopper-hop", "walker-run"):
        made_up.add([1, 2, 3], env=env, expectile=0.5, metrics=metrics)
        made_up.add([11, 12, 13], env=env, expectile=0.75, metrics=metrics)
    out = tmp_path / "new/report"
    arguments = ["report", "grid", "--storage", made_up.sweep.storage, "--out", out, "--band", "bootstrap"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH_OR_RAY, *map(str, arguments)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")

    page = Page(out / "index.html")
    assert done.stdout.splitlines()[0] in page.text
    figures = ["return", "bias", "target_gap", "aggregates", "profiles"]
    figures += ["final_return_by_expectile", "final_bias_by_expectile"]
    expected = {f"figures/{name}.{kind}" for name in figures for kind in ("png", "pdf")}
    expected |= {
        f"tables/{n}.{kind}"
        for n in ("verdict", "table1", "final", "across_tasks")
        for kind in ("csv", "tex")
    }
    assert files_in(out) == expected == {link for link in page.values("href") if link[0] != "#"}
    embedded = [
        base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in page.values("src")
    ]
    assert embedded == [(out / f"figures/{name}.png").read_bytes() for name in figures]
    assert b"Type3" not in (out / "figures/return.pdf").read_bytes()
    with (out / "tables/verdict.csv").open() as file:
        assert [(row["task"], row["gain"]) for row in csv.DictReader(file)] == [
            ("hopper-hop", "10"),
            ("walker-run", "10"),
        ]


def test_users_text_stays_text(make_up, tmp_path):
    made_up = make_up("<script>_%&").add([1], env=HOSTILE)
    made_up.add(
        [[0, 2]],
        env=HOSTILE,
        own={"operator": "m:O", "mode": HOSTILE},
        state="failed",
        commit={"error": HOSTILE},
    )
    page, _ = report(made_up, tmp_path)
    assert [tag for tag, _ in page.tags].count("script") == 1  # This one is the page's own.
    assert "<script>_%&" in page.text
    assert page.text.count(HOSTILE) >= 4
    for path in tmp_path.glob("tables/*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert f"'{HOSTILE}" in cells
        assert not any(cell.startswith("=") for cell in cells)
    escaped = r"=1+1\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{}"
    escaped += r"\_\%\&\$\textbackslash{}x\{\$"
    for path in tmp_path.glob("tables/*.tex"):
        rows = [line for line in path.read_text().splitlines() if line.endswith(r"\\")]
        assert escaped in rows[1]
        assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1


def test_a_sweep_with_nothing_to_compare_lists_its_runs_and_clears_an_older_report(make_up, tmp_path):
    out = tmp_path / "report"
    report(make_up("old").add([1]), out)
    (out / "figures/mine.png").touch()
    page, printed = report(make_up("new").add([[], [5]], state="stopped"), out)
    assert printed.startswith("Nothing to compare yet")
    assert "1 pending, 1 stopped" in page.text
    assert files_in(out) == {"figures/mine.png", "tables/gaps.csv", "tables/gaps.tex"}


@pytest.mark.parametrize(
    "options, message",
    [
        (["--at-step", "soon"], "such as 500k"),
        (["--at-step", "3M"], "is 3,000,000, but"),
        (["--baseline", "operator=best_of_n"], "matches no run"),
        (["--metric", "eval/return"], "eval/return_mean"),
        (["gird"], "Did you mean `grid`"),
    ],
)
def test_bad_input_is_explained(made_up, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        report(made_up.add([1]), tmp_path / "report", *options)
    assert not (tmp_path / "report").exists()


def test_a_file_is_no_folder_for_a_report(made_up):
    with pytest.raises(UserError, match="is a file"):
        report(made_up.add([1]), __file__)
