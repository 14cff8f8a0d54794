import pytest
from diffopt.tasks.study import workers


@pytest.fixture
def executed(monkeypatch):
    """The runs that were really trained."""
    runs, execute = [], workers.execute
    monkeypatch.setattr(workers, "execute", lambda job: runs.append(job.run) or execute(job))
    return runs
