"""Reading Excel workbooks. This package is imported only when it is needed, because openpyxl is slow to import.

workbook.py reads what the file stores, cells.py and number_formats.py work out what each cell shows, and sheet.py
turns a sheet into rows.
"""
