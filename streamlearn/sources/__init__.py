"""Turns bytes into typed batches.

`chunks` reads bytes, `blocks` cuts them at the ends of records, and a format parses each block into `Records`. The
`sniffer` settles how they spell numbers and times, and `validation` gives fields their types and rejects what does not
fit. `files` puts these together for every file, whether `inputs` feeds it or `parts` cuts it up for a backfill.
"""
