"""The training set-up that `model.compile` was given: losses, optimiser and its state."""
