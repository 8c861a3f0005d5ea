"""Whether a model fits a microcontroller, and changed copies of it: `engine.fit` and `engine.rewrite`."""
