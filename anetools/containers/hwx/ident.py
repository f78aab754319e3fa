"""Moved to anetools.program.ident."""

from anetools.program.ident import style_of as style_of
