"""Checks of what a solver returns: feasibility, ties, the limit, and honest convergence reports."""

import copy
import warnings

import torch
from torch import Tensor

from ..kernels.runtime import ConvergenceWarning
from ..problems import LinearProblem, Permutation, Quantiles, Ranks, Sort, SortedTopK, TopK
from ..problems.layout import absent_value
from .trial import SOFT_EPSILON, NotApplicable, Trial, copies, require, same, same_on_average

_SLACK = 1e-6


def _with_extreme_k(trial: Trial) -> list[Trial]:
    """Return the trial, and for a top-k problem its variants with the extreme values of k."""
    n = trial.case.shape[-1]
    if type(trial.problem) is TopK:
        return [trial, *(trial.with_problem(TopK(k)) for k in (0, n - 1, n, torch.arange(32) % (n + 1)))]
    if isinstance(trial.problem, SortedTopK):
        return [trial, *(trial.with_problem(SortedTopK(k)) for k in (0, n - 1, n))]
    return [trial]


def feasible(trial: Trial) -> None:
    """Check that answers lie in the convex hull of the exact ones, at any scale of the scores."""
    scores = trial.case.inputs(32)
    scales = torch.logspace(-6, 6, 16).double().tolist() + torch.logspace(-1.5, 0.5, 16).double().tolist()
    scores = scores * torch.tensor(scales).view(-1, *[1] * (scores.ndim - 1))
    for variant in (*_with_extreme_k(trial), trial.with_epsilon(SOFT_EPSILON)):
        for mask in (torch.ones_like(scores, dtype=torch.bool), copies(trial.case.padding, 32)):
            with trial.allowing_divergence():
                torch.manual_seed(0)
                solution = variant.solver.solve(variant.problem, scores, mask)
            excess = _infeasibility(variant, solution.value, scores, mask)[solution.converged]
            require(
                excess <= _SLACK,
                f"an answer to {variant.problem} is infeasible by {excess.max():.3g}, so it is no average of exact "
                "answers. If the method allows that, have `traits` return feasible=False",
            )


def _infeasibility(trial: Trial, value: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
    """Return for each row the largest amount by which its answer violates a constraint."""
    problem = trial.problem
    exact = problem.solve(scores, mask)
    if isinstance(problem, Sort | Quantiles):
        real = trial.solver.answer_mask(problem, mask)
        least, most = (Quantiles([level]).solve(scores, mask) for level in (0, 1))
        excesses = [(least - value) * real, (value - most) * real, -value.diff() * real[:, 1:]]
        excesses = [excess / (most - least) for excess in excesses]
    elif isinstance(problem, Permutation | SortedTopK):
        excesses = [-value, value.sum(2) - 1, (value.sum(1) - exact.sum(1)).abs()]
    elif not isinstance(problem, LinearProblem) or problem.has_known_terms:
        raise NotApplicable
    else:
        # No point of the hull beats the exact answer, in any direction.
        directions = [trial.case.inputs(len(scores), seed=seed) for seed in range(1, 9)]
        excesses = [
            problem.sign * (d * (value - problem.solve(d, mask))).flatten(1).sum(1, keepdim=True) for d in directions
        ]
        if trial.case.example is None:  # A user's answers may have negative entries, or no largest one.
            excesses += [-value, value - exact.flatten(1).amax(1).view(-1, *[1] * (value.ndim - 1))]
        if isinstance(problem, TopK | Ranks):
            # On a permutahedron, no j entries sum to more than the exact answer's j largest, and all sum to the same.
            lead = (value.sort(descending=True).values - exact.sort(descending=True).values).cumsum(1)
            excesses += [lead, -lead[:, -1:]]
    return torch.cat([torch.zeros(len(value), 1), *(excess.flatten(1) for excess in excesses)], 1).amax(1)


def shares_ties(trial: Trial) -> None:
    """Check that items with equal scores get equal answers, on average for a random solver."""
    # No entry of sorted values belongs to an item.
    if trial.problem.answers_are_scores or trial.case.twins is None:
        raise NotApplicable
    (first, second), trial = trial.case.twins, trial.with_epsilon(SOFT_EPSILON)
    instances = [torch.ones(trial.case.shape, dtype=torch.float64)]
    if len(trial.case.shape) == 1 and absent_value(trial.problem) < 0:
        instances += [trial.case.inputs(seed=seed) for seed in range(3)]
        for instance in instances:
            instance[second] = instance[first]
    for instance in instances:
        value = trial.value(copies(instance, 1 if trial.traits.deterministic else 256))
        by_item = value.reshape(len(value), instance.numel(), -1)
        compare = same if trial.traits.deterministic else same_on_average
        compare(by_item[:, first], by_item[:, second], "tied scores")


def extremes_stay_finite(trial: Trial) -> None:
    """Check that values and gradients are finite on ties and on very small or very large scores."""
    scores = trial.case.inputs(32)
    awkward = {
        "a constant row": torch.full_like(scores, 0.1),
        "ties": scores.round(),
        "scores scaled by 1e-6": scores * 1e-6,
        "scores scaled by 1e6": scores * 1e6,
    }
    for variant in (*_with_extreme_k(trial), trial.with_epsilon(1e-8)):
        for name, inputs in awkward.items():
            for dtype in (torch.float32, torch.float64):
                with trial.allowing_divergence():
                    value, gradient = variant.value_and_gradient(inputs.to(dtype))
                require(value.isfinite().all() & gradient.isfinite().all(), f"{name} in {dtype}: NaN or infinity")


def tends_to_exact(trial: Trial) -> None:
    """Check that a tiny epsilon gives the exact answer, and that an epsilon of 0 does so on ties too."""
    scores = trial.case.inputs(8)
    for mask in (None, copies(trial.case.padding, 8)):
        exact = trial.problem.solve(scores, mask)
        same(trial.with_epsilon(1e-8).value(scores, mask), exact, "epsilon 1e-8 against the exact answer", 1e-4)
        same(trial.with_epsilon(1e-8).value(scores.float(), mask), exact.float(), "epsilon 1e-8 in float32", 1e-4)
        tied = scores.round()
        same(trial.with_epsilon(0).value(tied, mask), trial.problem.solve(tied, mask), "epsilon 0 on ties")
    require(
        trial.with_epsilon(1e-8).value(trial.case.inputs(32).round()).isfinite(),
        "epsilon 1e-8 on ties: NaN or infinity",
    )


def reports_convergence(trial: Trial) -> None:
    """Check that the convergence flags agree with the warning and the values, also after one iteration."""
    one_step = copy.deepcopy(trial.solver)
    if hasattr(one_step, "max_iterations"):
        one_step.max_iterations = 1
    scores = trial.case.inputs(2, 4)
    for solver in (trial.solver, one_step):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.manual_seed(0)
            solution = solver.solve(trial.problem, scores)
        require(all(report.shape == (2, 4) for report in solution[1:]), "reports must have one entry a row")
        warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
        require(warned != bool(solution.converged.all()), "the warning and the converged flags disagree")
        trusted = solution.converged
        same(solution.value[trusted], trial.value(scores)[trusted], "rows flagged as converged", 1e-5)
