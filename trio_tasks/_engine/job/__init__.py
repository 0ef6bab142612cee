"""One job, step by step: settle, prepare, start, watch, collect, and cancel."""
