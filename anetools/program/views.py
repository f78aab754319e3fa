"""Moved to anetools.program.task_view."""

from anetools.program.task_view import TaskView as TaskView
