"""Two ways to do less work for an answer: early exit, and distillation into a smaller model."""
