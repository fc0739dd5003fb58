"""Reading matrices and columns from AnnData, matching genes, and storing results."""
