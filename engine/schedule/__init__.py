"""Schedulers: pure functions from tasks and costs to who runs what, and when."""

from engine.schedule.problem import (
    Candidate,
    Problem,
    Processor,
    Schedule,
    Slot,
    Step,
    Task,
    Transfer,
    Transfers,
    Value,
)
from engine.schedule.registry import SCHEDULERS, schedule
from engine.schedule.task_file import read_tasks, schedule_dict
from engine.schedule.validator import violations
