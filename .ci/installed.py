"""Fail unless the installed package holds every file of the checkout: pyproject.toml lists them by hand."""

import sys
from pathlib import Path

import anetools

checkout, installed = Path(sys.argv[1]), Path(anetools.__file__).parent
sources = (path for path in (checkout / "anetools").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
wanted = [path.relative_to(checkout / "anetools") for path in sources]
wanted += [path.relative_to(checkout) for path in (checkout / "specs").rglob("*.py")]
missing = [str(path) for path in wanted if not (installed / path).is_file()]
if missing or installed.is_relative_to(checkout):
    sys.exit(f"the package at {installed} is the checkout itself, or lacks: {', '.join(missing)}")
