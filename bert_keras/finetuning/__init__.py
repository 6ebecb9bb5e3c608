"""Fine-tuning and distillation. `procedure.py` has the steps in their order, and is the place to start reading."""
