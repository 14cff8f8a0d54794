import pytest
import torch


@pytest.fixture
def lists():
    """Scores, and relevances of which some rows have none."""
    return torch.randn(40, 8, dtype=torch.float64), torch.randint(4, (40, 8)) * (torch.rand(40, 1) < 0.9)
