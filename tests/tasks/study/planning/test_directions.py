"""A metric's name gives the right direction, or none."""

import pytest
from diffopt.tasks.study.planning.directions import assumed_direction, direction_of

HIGHER = (
    "accuracy balanced_accuracy Top5_Acc acc_top5 hits hit_rate hits@10 ndcg_at_10 f1_macro f1_score roc_auc score "
    "exact_match recall_on_rare_classes log_likelihood neg_log_loss neg_mean_squared_error whole_sentences span_f1_NP"
)
LOWER = (
    "loss hinge_loss error_rate mean_squared_error rmse regret_per_day normalised_regret cost_ratio mismatch "
    "negative_log_likelihood neg_log_likelihood"
)
UNCLEAR = (
    "accuracy_shortfall accuracy_drop gap_in_accuracy accuracy_loss loss_reduction error_free regret_avoided "
    "missed_hits false_hits non_optimal 1-accuracy one_minus_f1 inverse_error zero_error_rate negative_recall "
    "negatives neg neg_profit brier_score terror optimal_gap distance_to_optimal steps_until_hit 5 _"
)


@pytest.mark.parametrize(("names", "direction"), [(HIGHER, True), (LOWER, False), (UNCLEAR, None)])
def test_a_name_tells_its_direction_only_if_it_is_a_known_measure(names, direction):
    assert {name: direction_of(name) for name in names.split()} == dict.fromkeys(names.split(), direction)


def test_an_unclear_name_is_assumed_as_in_an_older_study():
    higher = {"profit": True, "neg_error_cost": True, "error_of_tail": False, "mean_cost_ratio": False}
    assert {name: assumed_direction(name) for name in higher} == higher
