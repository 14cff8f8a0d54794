"""Find the packages. pyproject.toml cannot, because `tasks/` and `configs/` install under `diffopt`."""

from setuptools import find_packages, setup

nested = [f"diffopt.{name}" for name in find_packages(include=["tasks*", "configs*"])]
setup(packages=find_packages(include=["diffopt*"]) + nested)
