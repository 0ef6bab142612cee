"""The job runner: it takes rows from an input, turns each into a request, and gives the results to an output.

A profile says how a row becomes a request. `run.Run` ties the input, the profile and the output together, and
`loop.Loop` sends the rows. The runner knows nothing about user accounts; that knowledge plugs in as `rules.RowRules`.
"""
