"""Run psql on an embedded database: python scripts/embedded_psql.py DIR [PSQL ARGUMENTS]"""

import signal
import subprocess
import sys

from ybload.postgres.embedded import Server

if len(sys.argv) < 2:
    sys.exit(__doc__)
with Server(sys.argv[1]) as server:
    # Ctrl-C is for psql, where it cancels a query.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call([server.bin / "psql", "--dbname", server.uri, *sys.argv[2:]]))
