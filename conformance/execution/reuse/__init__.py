"""Running cell after cell in one process, for as long as none leaves anything behind."""
