"""Join tracked HOT3D folders into one data set, in which clips that overlap share a recording.

python scripts/join_hot3d.py data/hot3d-train data/hot3d-clips data/hot3d-long
"""

import sys
from dataclasses import replace

import handcast

if __name__ == "__main__":
    out, *tracked = sys.argv[1:]
    episodes = (episode for path in tracked for episode in handcast.Dataset(path))
    # Names start with clip-NNNNNN.
    print(handcast.Dataset.write(out, (replace(e, labels=e.labels | {"recording": e.name[:11]}) for e in episodes)))
