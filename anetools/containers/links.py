"""Moved to anetools.program.task_places."""

from anetools.program.task_places import Place as Place
from anetools.program.task_places import link_values as link_values
from anetools.program.task_places import unlinked as unlinked
