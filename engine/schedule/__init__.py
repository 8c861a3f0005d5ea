"""Schedulers: pure functions that decide which processor runs each task, and when."""

from engine.schedule.problem import (
    Candidate,
    Edge,
    Problem,
    Processor,
    Schedule,
    Step,
    Task,
    TaskSlot,
    Transfer,
    Transfers,
    Value,
)
from engine.schedule.registry import SCHEDULERS, schedule
from engine.schedule.task_file import read_tasks, schedule_dict
from engine.schedule.validator import violations
