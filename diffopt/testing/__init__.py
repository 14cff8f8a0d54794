"""The solver contract as a test, for our solvers and yours."""

from .contract import ContractError, check_solver

__all__ = ["ContractError", "check_solver"]
