"""Metadata is in pyproject.toml. This file ships configs/ and projects/ inside the package."""

from setuptools import find_packages, setup

RECIPES = {"dw2d3d.configs": "configs", "dw2d3d.projects": "projects"}

setup(
    packages=[*find_packages(include=["dw2d3d", "dw2d3d.*"]), *RECIPES],
    package_dir={"dw2d3d": "dw2d3d", **RECIPES},
    package_data={"": ["*.yaml", "*/*.yaml", "templates/*", "*.txt"]},
    include_package_data=False,
)
