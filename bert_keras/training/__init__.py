"""What pretraining and fine-tuning share: optimizer, training step, checkpoints and logs."""
