"""Print the raw log of a generated A/B test as JSON Lines: `python examples/shop.py USERS`.

Users arrive over four weeks and see one of two checkout pages. Some buy, days later, and a few bots buy all the time.
"""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2024, 5, 1, tzinfo=UTC)
DAYS = 28
BUYERS = {"old": 0.10, "new": 0.12}

random.seed(2)
events = []
for user in range(int(sys.argv[1])):
    page, arrival, is_bot = random.choice(list(BUYERS)), random.uniform(0, DAYS), random.random() < 0.002
    visits = [arrival + random.expovariate(1 / 2) for _ in range(random.randint(0, 2))]
    for day in [arrival, *visits]:
        events.append((day, {"user_id": user, "event": "exposure", "page": page, "is_bot": is_bot}))
    orders = 40 if is_bot else random.choice([1, 1, 1, 2, 3]) if random.random() < BUYERS[page] else 0
    for _ in range(orders):
        revenue = round(random.lognormvariate(3, 0.8), 2)
        events.append((arrival + random.expovariate(1 / 2), {"user_id": user, "event": "purchase", "revenue": revenue}))

for day, event in sorted(events, key=lambda pair: pair[0]):
    if day < DAYS:
        print(json.dumps({"ts": f"{START + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}", **event}))
