"""`python -m backstay.launch`, in the place of `python -m torch.distributed.launch`."""

import sys

from backstay.__main__ import main

if __name__ == "__main__":
    main(["run", "--local-rank-argument", *sys.argv[1:]])
