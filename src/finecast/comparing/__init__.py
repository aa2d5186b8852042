"""Two fits set against each other, in everything that they are used for."""
