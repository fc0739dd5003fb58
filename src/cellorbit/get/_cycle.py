cycle_comparison = cycle_genes = None
