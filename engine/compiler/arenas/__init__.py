"""Where each tensor lives: lifespans, views, offsets and budgets."""
