"""One person's set-up, history and background jobs."""
