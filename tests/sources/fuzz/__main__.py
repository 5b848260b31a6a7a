"""Coverage-guided fuzzing: python -m tests.sources.fuzz splitter|formula|expression|prior -max_total_time=600

It needs atheris. The splitter's kernels run as plain Python, so that their branches count and an index past an array's
end raises.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

if __name__ == "__main__":
    import atheris

    if sys.argv[1] == "splitter":
        os.environ["NUMBA_DISABLE_JIT"] = "1"
    with atheris.instrument_imports(include=["streamlearn.sources", "streamlearn.model", "streamlearn.families"]):
        import_module("streamlearn.sources.json_splitter")
        targets = import_module("tests.sources.fuzz.targets")
    target = getattr(targets, sys.argv.pop(1))
    with TemporaryDirectory() as corpus:
        for place, seed in enumerate(targets.SEEDS[target]):
            Path(corpus, str(place)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-max_len=256", "-timeout=60", corpus], target)
        atheris.Fuzz()
