"""The places where operations run, and how a user's words for one become a Backend."""

from engine.backends.base import DEFAULT, Backend, Refusal
from engine.backends.choose import BackendChoice, availability, resolve, resolve_all
