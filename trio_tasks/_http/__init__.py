"""Making one HTTP request: building it, deciding which credentials it gets, and knowing whether it was sent.

Start with `sender`. It builds each request and hands it to one of the `backends`, while `evidence` tracks whether the
service may have received it.
"""
