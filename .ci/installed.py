"""Fail unless the installed package holds every module of the checkout: pyproject.toml lists packages by hand."""

import sys
from pathlib import Path

import anetools

checkout, installed = Path(sys.argv[1]), Path(anetools.__file__).parent
wanted = [path.relative_to(checkout / "anetools") for path in (checkout / "anetools").rglob("*.py")]
wanted += [path.relative_to(checkout) for path in (checkout / "specs").rglob("*.py")]
missing = [str(path) for path in (*wanted, Path("py.typed")) if not (installed / path).is_file()]
if missing or installed.is_relative_to(checkout):
    sys.exit(f"the package at {installed} is the checkout itself, or lacks: {', '.join(missing)}")
