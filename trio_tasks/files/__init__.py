"""Reading CSV, JSON and Excel files into rows, allowing for the ways in which people really save such files.

read.py picks the reader for a file's format, and rows.py has the types that all readers share. When a file could be
read in two ways, we raise `FileError` or attach a problem to the row instead of guessing.
"""
