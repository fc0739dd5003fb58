compare_cycle = None
