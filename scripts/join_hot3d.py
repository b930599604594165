"""Join tracked HOT3D folders into one data set, so that training draws from them as one.

python scripts/join_hot3d.py data/hot3d-train data/hot3d-clips data/hot3d-long
"""

import sys

import handcast

if __name__ == "__main__":
    out, *tracked = sys.argv[1:]
    print(handcast.Dataset.write(out, (episode for path in tracked for episode in handcast.Dataset(path))))
