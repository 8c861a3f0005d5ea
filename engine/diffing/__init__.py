"""Two models compared: which operations correspond, where an error begins, and what each difference costs."""
