"""Bytes → typed batches.

`chunks` reads bytes, `blocks` cuts them at record ends, a format parses each block into `Records`, the `survey`
settles how they spell numbers and times, and `validation` gives fields their types and rejects what does not fit.
`inputs` puts these together.
"""
