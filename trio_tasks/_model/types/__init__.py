"""Between JSON and typed objects."""
