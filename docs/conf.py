project = "trio_tasks"
html_theme = "furo"
html_title = "trio_tasks"
exclude_patterns = ["_build"]
default_role = "py:obj"
toc_object_entries_show_parents = "hide"
