"""The link (6): its components, prior, likelihood and Gaussian conditionals."""
