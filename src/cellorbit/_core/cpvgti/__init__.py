"""CPvGTI (Biomolecules 14:1396, 2024) on arrays, one module for each stage. Start at `fit`."""
