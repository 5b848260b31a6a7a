"""Print a generated stream of visits as JSON Lines: `python examples/clicks.py COUNT`."""

import json
import random
import sys

RATES = {"blue": 0.10, "green": 0.12}

random.seed(1)
for _ in range(int(sys.argv[1])):
    button, price = random.choice(list(RATES)), round(random.uniform(5, 50), 2)
    seconds = 20 + 1.5 * price - 0.02 * price**2 + 4 * (button == "green") + random.gauss(0, 3)
    clicked = random.random() < RATES[button]
    print(json.dumps({"button": button, "price": price, "seconds": round(seconds, 1), "clicked": clicked}))
