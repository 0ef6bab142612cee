"""Getting from a batch's input to its jobs.

`dispatcher` reads the input. For each item, `admission` encodes it and looks it up in the journal. The item then gets
its outcome at once, or rejoins a job from an earlier run, or goes to `packer` to become part of a new job. `preview`
runs admission alone, to report what would happen.
"""
