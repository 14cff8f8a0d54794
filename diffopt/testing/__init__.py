"""The contracts of solvers and problems as tests, for ours and yours."""

from .cases import Case
from .contract import ContractError, check_solver
from .problem_contract import check_problem

__all__ = ["Case", "ContractError", "check_problem", "check_solver"]
