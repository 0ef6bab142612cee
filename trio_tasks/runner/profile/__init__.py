"""Profiles: TOML files that describe a service, and the code that uses one to turn a row into a request."""
