"""A lean HTTP/1.1 client transport for Trio. It knows nothing about jobs, and imports no other part of trio_tasks.

`pool` chooses a connection, and `connection` carries one request and its reply over a `stream`. `request` encodes
requests, and `reply` parses replies.

Callers use the type of an exception to decide whether a request is safe to send again. So ``httpx.ConnectError``,
``ConnectTimeout`` and ``LocalProtocolError`` are raised only if the server cannot have read any of the request.
"""
