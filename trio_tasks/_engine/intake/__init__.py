"""From the input to a job: taking an item, encoding it, and asking the journal what became of it."""
