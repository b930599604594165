"""The process that downloads from the model hub. Its argument is those of `snapshot_download`, as JSON.

It prints lines of JSON: the bytes so far and in all, and last the folder.
"""

import json
import os
import sys
import threading
from typing import Any

from huggingface_hub import snapshot_download
from tqdm.auto import tqdm


class _Reporter(tqdm):
    """The client counts bytes on two bars, as received and as written. The one that is further on speaks."""

    most = 0

    def display(self, *_: Any, **__: Any) -> bool:
        if self.unit == "B" and self.n >= _Reporter.most:
            _Reporter.most = self.n
            print(json.dumps([self.n, self.total or 0]), flush=True)
        return True


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        print(json.dumps(snapshot_download(**json.loads(sys.argv[1]), tqdm_class=_Reporter)))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
