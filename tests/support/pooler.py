"""PgBouncer in transaction mode, on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.database import free_port, listening
from tests.support.programs import find_pgbouncer, wait_for

CONFIGURATION = """
[databases]
{name} = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
"""


@contextmanager
def pooler(db, size):
    port = free_port()
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file, open("pgbouncer.log", "w") as log:
        file.write(CONFIGURATION.format(name=db.name, server=db.server.port, port=port, size=size))
        file.flush()
        Path(file.name).chmod(0o644)
        account = ["-u", "nobody"] if os.geteuid() == 0 else []
        with subprocess.Popen([find_pgbouncer(), *account, file.name], stderr=log) as process:
            try:
                wait_for(lambda: listening(port))
                yield SimpleNamespace(port=port)
            finally:
                process.kill()
