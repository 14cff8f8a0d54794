import pytest
import torch
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.running import one_run, workers
from diffopt.tasks.study.running.small_runs import is_small


@pytest.mark.parametrize(
    ("study", "settings", "expected"),
    [
        ("quickstart", {}, True),
        ("quickstart-paths", {"data.sizes": [25, 25, 25]}, True),
        ("quickstart-paths", {"data.sizes": [500, 25, 25], "data.batch_size": 500}, False),
        ("quickstart", {"trainer.accelerator": "gpu"}, False),
    ],
)
def test_a_study_is_small_by_the_work_of_a_step(study, settings, expected):
    assert is_small(Selection(settings=settings).cells(Study.load(study))) == expected


def test_a_small_study_leaves_the_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(one_run, "assemble", lambda config, defaults, callbacks: defaults["accelerator"])
    monkeypatch.setattr(workers, "execute", lambda job: one_run.assemble_run(job.run, accelerator=job.accelerator))
    run = Selection().cells(Study.load("quickstart"))[0].run
    with workers.start_workers(1, 1, None, 0, may_use_gpu=False) as pool:
        assert pool.execute(one_run.Job(run)) == "cpu"
    with workers.start_workers(None, 1, None, 0, may_use_gpu=False) as pool:
        assert pool.capacity == workers.joblib.cpu_count()
