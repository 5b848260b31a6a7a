"""The former name of `ChunkBuffer`."""

from streamlearn.sources.chunks import ChunkBuffer

Tape = ChunkBuffer
