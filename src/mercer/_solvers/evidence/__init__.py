"""Learning a kernel's parameters by the marginal likelihood of a Gaussian process."""
