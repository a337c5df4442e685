"""features.py SHARD FOLDER: gives each point of a shard its Chebyshev polynomials up to degree 8."""

import json
import math
import sys
from pathlib import Path

shard, folder = sys.argv[1], Path(sys.argv[2])
points = json.loads((folder / f"{shard}.json").read_text())
rows = [([math.cos(k * math.acos(x)) for k in range(9)], y) for x, y in points]
(folder / f"{shard}.features").write_text(json.dumps(rows))
