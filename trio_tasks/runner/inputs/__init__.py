"""Where the rows of a run come from: a file of rows, some files to send, or a single job."""
