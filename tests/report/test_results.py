import pytest

import viac_ray
from viac_ray.errors import UserError


def test_results_are_one_line_for_each_point_with_the_runs_settings(made_up):
    made_up.add([[1, 2]]).add([[3, 4], []], state="stopped", expectile=0.75, metrics={"bias/mean": [9, 9]})
    with pytest.warns(UserWarning, match=r"end early \(1 pending, 1 stopped\)"):
        table = viac_ray.load_results("grid", storage=str(made_up.sweep.storage))
    assert [table.columns[0], *table.columns[-4:]] == ["run", "seed", "step", "metric", "value"]
    returns = table[table.metric == "eval/return_mean"]
    assert returns[["operator", "step", "value"]].to_numpy().tolist() == [
        ["none", 0, 1],
        ["none", 10, 2],
        ["expectile", 0, 3],
        ["expectile", 10, 4],
    ]
    assert returns.expectile.isna().tolist() == [True, True, False, False]
    assert table[table.metric == "bias/mean"].expectile.tolist() == [0.75, 0.75]
    assert set(table.run) == set(list(made_up.runs)[:2])


def test_results_stop_at_the_budget_and_may_be_empty(make_up, monkeypatch, tmp_path):
    make_up("cut").add([[1, 2, 3, 4]], steps=10)
    make_up("new").add([[]], state="stopped")
    monkeypatch.setenv("VIAC_STORAGE", str(tmp_path / "storage"))
    assert viac_ray.load_results("cut").step.max() == 10
    with pytest.warns(UserWarning, match="1 pending"):
        assert viac_ray.load_results("new").empty
    with pytest.raises(UserError, match="no sweep 'other'"):
        viac_ray.load_results("other")
