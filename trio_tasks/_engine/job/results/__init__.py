"""Reading a finished job's result: its pages, its records, its files, or a chunk's entries."""
