"""A result as CSV."""

from io import BytesIO

from streamlearn.readable import printable
from streamlearn.service.results import Result
from streamlearn.sources.output import write_delimited


def as_csv(result: Result, terminal: bool) -> bytes:
    """UTF-8, and true to every character of users' text, unless that could steer a `terminal`."""
    frame, file = result.to_polars(), BytesIO()
    write_delimited(file, [frame], frame.clear(), ",")
    text = file.getvalue().removesuffix(b"\n")
    return "\n".join(map(printable, text.decode().split("\n"))).encode() if terminal else text
