"""Cyclum (Liang et al. 2020): a sinusoidal autoencoder that places cells on a circle."""
