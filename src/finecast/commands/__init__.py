"""What each command does. `cli` only declares them, so that its help loads nothing heavy."""
