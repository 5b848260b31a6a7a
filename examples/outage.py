"""Print generated requests as JSON Lines. Midway, one host starts to fail more: `python examples/outage.py COUNT`."""

import json
import random
import sys

count = int(sys.argv[1])
random.seed(1)
for number in range(count):
    host = random.choice(["web1", "web2", "web3"])
    rate = 0.06 if host == "web2" and number >= count // 2 else 0.02
    print(json.dumps({"host": host, "failed": random.random() < rate}))
