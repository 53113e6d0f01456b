"""The answer in brief: the best variant on each task and overall, and whether its gain is real."""

from collections.abc import Mapping

from viac_ray.report.compare.groups import step_word
from viac_ray.report.compare.overall import Overall
from viac_ray.report.compare.study import Study, Task
from viac_ray.report.compare.variants import Variant
from viac_ray.report.stats.intervals import MOST_SEEDS, SEEDS_FOR_A_VERDICT, Gain
from viac_ray.report.tables.final_values import DIVERGED_NOTE, final_record
from viac_ray.report.tables.table import (
    NOTHING,
    Column,
    Record,
    Table,
    formatted,
    interval,
    is_known,
    rounded,
    seed_count,
    text,
    with_error,
)


def judge(gain: Gain) -> str:
    if gain.seeds < SEEDS_FOR_A_VERDICT:
        finding = f"Too few seeds to tell ({gain.seeds}; use {SEEDS_FOR_A_VERDICT} or more)"
        return f"{finding}; {_interval_in_words(gain)}" if is_known(gain.low) else f"{finding}."
    if not is_known(gain.low):
        return "Cannot tell: the seeds do not differ."
    finding = "No clear gain" if not gain.excludes_zero else "Better" if gain.mean > 0 else "Worse"
    return f"{finding}: {_interval_in_words(gain)}"


def _interval_in_words(gain: Gain) -> str:
    if gain.excludes_zero:
        return "the interval excludes zero."
    kind, seeds = "gain" if gain.mean > 0 else "loss", gain.seeds_to_settle
    advice = f"If a {kind} of this size is real, about {seeds:,} seeds for each setting would show it."
    if seeds > MOST_SEEDS:
        advice = f"A difference this small would take over {MOST_SEEDS:,} seeds to show."
    return f"the interval includes zero. {advice}"


def headline(study: Study, overall: Overall | None) -> str:
    if not study.tasks:
        return "Nothing to compare yet: no run has been evaluated after step 0."
    if overall:
        scale = "return / 1,000" if overall.has_natural_scale else "0 to 1 on each task"
        where, unit = f"Across {len(overall.tasks)} tasks", f"mean score ({scale})"
        means = {variant: overall.mean_score(variant) for variant in overall.variants}
        gains, baselines = overall.gains, overall.baselines
    elif len(study.tasks) == 1:
        task = study.tasks[0]
        where, unit = f"On {task.name} at {step_word(task.runs)} {task.step:,}", "final return"
        means, gains, baselines = _mean_returns(task), task.gains, task.baselines
    else:
        return "No setting has runs on two tasks, so there is no overall verdict."
    best, verdict = _best(means, gains)
    if best not in gains:
        return f"{where}, {best.label} has the highest {unit}, {rounded(means[best])}. {verdict}"
    gain = gains[best]
    bounds = f" (95% interval {rounded(gain.low)} to {rounded(gain.high)})" if is_known(gain.low) else ""
    role = "setting" if means[best] == max(means.values()) else "challenger to a baseline"
    return (
        f"{where}, the best {role} is {best.label}. Its {unit} is {rounded(means[best])}, "
        f"a gain of {rounded(gain.mean, '+')} over {baselines[best].label}{bounds}. {verdict}"
    )


def verdict_table(study: Study) -> Table:
    def record(task: Task) -> Record:
        best, verdict = _best(_mean_returns(task), task.gains)
        gain = task.gains.get(best)
        top = final_record(task, max(task.groups.values(), key=lambda group: group.returns.mean()))
        return final_record(task, task.groups[best]) | {
            **{f"best_{key}": top[key] for key in ("setting", "return", "return_se")},
            "comparisons": len(task.gains),
            "excludes_zero": ("yes" if gain.excludes_zero else "no") if gain and is_known(gain.low) else None,
            "verdict": verdict,
        }

    seeds = Column(lambda record: f"{seed_count().show(record)} / {seed_count('baseline_').show(record)}")
    return Table(
        "verdict",
        "The best setting on each task",
        "Final return is the mean of the last five evaluations that the task's runs share, ± one standard "
        "error over seeds. The comparison is of the best challenger with its baseline, and gives the seeds "
        "of each. A task's 95% interval allows for having picked the best of its settings, but not for "
        "picking among tasks. " + DIVERGED_NOTE,
        [record(task) for task in study.tasks],
        {
            "Task": text("task"),
            "Step": formatted("step", ","),
            "Best setting": text("best_setting"),
            "Final return": with_error("best_return"),
            "Comparison": Column(_comparison, numeric=False),
            "Gain": Column(lambda record: rounded(record.get("gain", float("nan")), "+")),
            "95% interval": interval("gain"),
            "Seeds": seeds,
            "Verdict": text("verdict"),
        },
    )


def _comparison(record: Record) -> str:
    return f"{record['setting']} vs {record['baseline']}" if "baseline" in record else NOTHING


def _mean_returns(task: Task) -> dict[Variant, float]:
    return {variant: group.returns.mean() for variant, group in task.groups.items()}


def _best(means: Mapping[Variant, float], gains: Mapping[Variant, Gain]) -> tuple[Variant, str]:
    """The highest-scoring variant that has a baseline (of all, if none has), and the verdict on it."""
    best, top = (max(among, key=means.__getitem__) for among in (gains or means, means))
    if not gains:
        return best, "No baseline to compare with."
    verdict = judge(gains[best])
    # A lower mean can still be a clear gain, if its seeds agree better or its baseline is weaker.
    clear = [variant for variant, gain in gains.items() if gain.low > 0 and gain.seeds >= SEEDS_FOR_A_VERDICT]
    if clear and best not in clear:
        verdict += f" {max(clear, key=means.__getitem__).label} does beat its baseline."
    return best, verdict + (f" {top.label} scores higher." if means[top] > means[best] else "")
