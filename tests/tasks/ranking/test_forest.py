"""The random forest, against scikit-learn's."""

from pathlib import Path

import numpy as np
import pytest
from diffopt.tasks.cli import main
from diffopt.tasks.ranking import LabelRanking, LabelRankingData
from diffopt.tasks.study import compare, load_best
from sklearn.ensemble import RandomForestRegressor


def test_the_forest_predicts_as_scikit_learns_does_also_from_a_checkpoint():
    settings = {"forest.trees": 5, "forest.leaf": 3}
    compare(
        {
            "task": "label-ranking",
            "seeds": 1,
            "folds": None,
            "methods": {"forest": {"method": "random-forest"} | settings},
        },
        "out",
    )
    assert main(["fit", "--config=label-ranking", "--config=random-forest", "--model.forest={trees: 5, leaf: 3}"]) == 0
    (features, ranks), _, (unseen, _), _ = LabelRankingData().splits
    reference = RandomForestRegressor(5, min_samples_leaf=3, max_features=1 / 3, random_state=0)
    expected = reference.fit(features, ranks - 4.5).predict(unseen) + 4.5
    for model in (load_best("out"), LabelRanking.load_from_checkpoint(next(Path().rglob("last.ckpt")))):
        np.testing.assert_allclose(model(unseen), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("flag", "message"), [("--trainer.max_epochs=1", "takes no steps"), ("--model.hidden=[4]", "takes no solver")]
)
def test_a_forest_refuses_what_it_would_ignore(flag, message, capsys):
    assert main(["fit", "--config=label-ranking", "--config=random-forest", "--model.forest.trees=2", flag]) == 2
    assert message in capsys.readouterr().err
