"""prep.py SHARDS: makes noisy points on a curve, and splits them into shards in the workspace."""

import json
import math
import os
import random
import sys
from pathlib import Path

random.seed(0)
points = [(x, math.sin(3 * x) + random.gauss(0, 0.1)) for x in (random.uniform(-1, 1) for _ in range(600))]
names = [f"shard-{i}" for i in range(int(sys.argv[1]))]
for i, name in enumerate(names):
    Path(os.environ["KFLUA_WORKSPACE"], f"{name}.json").write_text(json.dumps(points[i :: len(names)]))
print(f"{len(points)} points in {len(names)} shards")
Path(os.environ["KFLUA_OUTPUT"]).write_text(json.dumps({"shards": names}))
