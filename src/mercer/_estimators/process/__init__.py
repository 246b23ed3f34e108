"""Gaussian processes: kernel ridge read as a posterior, with a kernel that is learnt."""
