"""Matrix products, factorisations and Fourier transforms."""
