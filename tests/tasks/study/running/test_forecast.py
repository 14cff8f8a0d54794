"""The estimate of a study's length."""

import pytest
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.running.dropping import run_count
from diffopt.tasks.study.running.forecast import forecast
from diffopt.tasks.study.running.preparing import Preparer


@pytest.mark.parametrize(("steps", "split", "length"), [(1016, "pilot", "63 minutes"), (16, "test", "60 seconds")])
def test_a_long_run_is_timed_by_a_pilot_and_a_short_one_by_itself(small, steps, split, length):
    datasets = {"generated": {}, "slow": {"data.dataset": "generated", "data.noise": 1.0}}
    study, preparer = small | {"datasets": datasets, "settings": {"trainer.max_steps": steps}}, Preparer(repr, 1)
    timed = []

    def outcomes_of(runs):
        timed.extend(run for _, run in runs)
        paces = [(3 if run.dataset == "slow" else 1) * (0.6 if run.method == "fy" else 0.12) for _, run in runs]
        return [{"seconds": 16 * pace, "step_seconds": pace} for pace in paces]

    sentence = forecast(preparer.prepared(Selection().cells(Study.load(study))), run_count, preparer, outcomes_of, 2)
    # Two seeds on two workers take 4 * 0.72 seconds a step, and 30% more for the evaluation.
    assert f"8 runs, and takes about {length}" in sentence
    assert [run.split for run in timed] == [split] * 3
