"""The state machine of an item: its states, the events that change them, and what to do in each. It does no I/O."""
