project_cycle = None
