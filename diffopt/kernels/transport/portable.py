"""Dense torch solves for any device: Newton's method, Sinkhorn's iteration, and the implicit gradient."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .line import Line
from .settings import HALVINGS, RIDGE_FLOOR, RIDGE_PER_RESIDUAL, SINKHORN_ABOVE, SUFFICIENT_RISE


def _residual(line: Line, received: Tensor) -> Tensor:
    return torch.where(line.demands > 0, (received / line.demands - 1).abs(), 0).amax(1)


def _differences(potentials: Tensor) -> Tensor:
    return pad(potentials.diff(dim=1), (1, 0))


def _solve_laplacian(line: Line, shares: Tensor, ridge: Tensor | float, right_side: Tensor) -> Tensor:
    identity = torch.eye(shares.shape[2], dtype=shares.dtype, device=shares.device)
    coupling = (shares.mT @ (shares * line.masses[:, :, None])) * (1 - identity)
    diagonal = coupling.sum(2) + torch.where(line.demands > 0, ridge * line.demands, 1)
    solution: Tensor = torch.linalg.solve_ex(identity * diagonal[:, None] - coupling, right_side[:, :, None]).result
    return solution[:, :, 0]


def newton(line: Line, cuts: Tensor, tolerance: float, max_iterations: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns shifts, residuals and iteration counts."""
    shifts = torch.zeros_like(cuts)
    iterations = torch.zeros_like(line.epsilon, dtype=torch.int64)
    scaled_last = torch.zeros_like(line.epsilon, dtype=torch.bool)
    for step in range(max_iterations + 1):
        log_shares = line.logits(cuts, shifts).log_softmax(2)
        shares = log_shares.exp()
        received = (shares * line.masses[:, :, None]).sum(1)
        residual = _residual(line, received)
        unfinished = residual > tolerance
        if step == max_iterations or not unfinished.any():
            break
        shortfall = line.demands - received
        ridge = RIDGE_PER_RESIDUAL * residual.clamp(max=1)[:, None] + RIDGE_FLOOR
        log_ratio = torch.where(line.demands > 0, (line.demands / received.clamp(min=1e-30)).log(), 0)
        scaled_last = ~scaled_last & (log_ratio.abs().amax(1) > SINKHORN_ABOVE)
        direction = torch.where(scaled_last[:, None], log_ratio, _solve_laplacian(line, shares, ridge, shortfall))
        direction = direction * unfinished[:, None]
        shifts = shifts + _differences(_backtrack(line, log_shares, direction, shortfall))
        iterations = iterations + unfinished
    return shifts, residual, iterations


def _backtrack(line: Line, log_shares: Tensor, direction: Tensor, shortfall: Tensor) -> Tensor:
    """Halve each row's step until the dual value rises enough."""
    rounding = 1e-13 * line.masses.sum(1)
    for _ in range(HALVINGS):
        spent = (line.masses * (log_shares + direction[:, None]).logsumexp(2)).sum(1)
        rise = (line.demands * direction).sum(1) - spent
        overshot = rise < SUFFICIENT_RISE * (shortfall * direction).sum(1) - rounding
        if not overshot.any():
            break
        direction = torch.where(overshot[:, None], direction / 2, direction)
    return direction


def sinkhorn(line: Line, cuts: Tensor, tolerance: float, max_iterations: int) -> tuple[Tensor, Tensor, Tensor]:
    """The log-domain iteration from zero potentials. Returns shifts, residuals and iteration counts."""
    epsilon, live = line.epsilon[:, None], line.demands > 0
    distances = (line.points[:, :, None] - line.targets[:, None]).abs()
    log_kernel = (-(distances**line.power) / epsilon[:, :, None]).masked_fill(~live[:, None], -math.inf)
    log_masses, log_demands = line.masses.log(), line.demands.log()
    potentials = torch.zeros_like(cuts)
    iterations = torch.zeros_like(line.epsilon, dtype=torch.int64)
    for step in range(max_iterations + 1):
        log_shares = (log_kernel + potentials[:, None]).log_softmax(2)
        log_received = (log_shares + log_masses[:, :, None]).logsumexp(1)
        residual = _residual(line, log_received.exp())
        unfinished = residual > tolerance
        if step == max_iterations or not unfinished.any():
            break
        potentials = potentials + torch.where(live & unfinished[:, None], log_demands - log_received, 0)
        iterations = iterations + unfinished
    return _differences(potentials) + line.saving(cuts[:, None])[:, 0] / epsilon, residual, iterations


def pull_back(
    line: Line, payload: Tensor, cuts: Tensor, shifts: Tensor, to_ranks: Tensor, to_means: Tensor, to_shifts: Tensor
) -> list[Tensor]:
    """Gradients of the points and the payload, in operations that autograd can differentiate again."""
    shares, masses = line.shares(cuts, shifts), line.masses[:, :, None]

    def through_softmax(gradient: Tensor) -> Tensor:
        return shares * (gradient - (shares * gradient).sum(2, keepdim=True))

    to_totals = (to_means / torch.where(line.demands > 0, line.demands, 1))[:, None]
    to_shares = to_ranks[:, :, None] * line.demands.cumsum(1)[:, None] + masses * payload[:, :, None] * to_totals
    to_shares = to_shares * (masses > 0)
    to_potentials = through_softmax(to_shares).sum(1) + to_shifts - pad(to_shifts[:, 1:], (0, 1))
    response = _solve_laplacian(line, shares, RIDGE_FLOOR, to_potentials)

    offsets = line.targets[:, None] - line.points[:, :, None]
    pull = offsets if line.power == 2 else offsets.sign() * offsets.abs() ** (line.power - 1)
    to_points = through_softmax(pull) * (to_shares - masses * response[:, None])
    return [line.power * to_points.sum(2) / line.epsilon[:, None], (shares * masses * to_totals).sum(2)]
