"""Real ybload processes that start in milliseconds: forks of one that has done its imports."""

import importlib
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.programs import wait_for

IMPORTS = (
    "ybload.cli.ybload ybload.loader.run ybload.parquet.reader "
    "ybload.convert.to_text pyarrow.compute numpy.ma"
)


class Launcher:
    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._parent = subprocess.Popen([sys.executable, "-P", __file__], start_new_session=True, **pipes)
        self._started = []
        self._count = 0
        return self

    def __exit__(self, *_):
        self.end_all()
        self._parent.communicate()

    def start(self, *args, env=None, constants=None, shared=False, file_limit=None):
        """`constants` replaces time limits, by dotted name. `shared` gives every connection some rows."""
        self._count += 1
        output = Path(f"output.{self._count}").absolute()
        output.write_text("")
        request = {
            "args": [str(argument) for argument in args],
            "output": str(output),
            "env": env or {},
            "constants": constants or {},
            "shared": shared,
            "file_limit": file_limit,
        }
        self._started.append(Process(self, self.ask(request), output))
        return self._started[-1]

    def end_all(self):
        while self._started:
            self._started.pop().kill()

    def ask(self, request):
        print(json.dumps(request), file=self._parent.stdin)
        return json.loads(self._parent.stdout.readline())


class Process:
    def __init__(self, launcher, pid, output):
        self._launcher, self._pid, self._output = launcher, pid, output
        self._code = None

    @property
    def log(self):
        return self._output.read_text(errors="replace")

    @property
    def running(self):
        if self._code is None:
            self._code = self._launcher.ask(self._pid)
        return self._code is None

    def signal(self, number):
        # Until it is reaped, its id cannot pass to another process.
        if self._code is None:
            os.kill(self._pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        wait_for(lambda: not self.running, 0.001)

    def wait(self):
        wait_for(lambda: not self.running)
        assert "Traceback" not in self.log and "Unexpected" not in self.log, self.log
        return self._code

    def ends(self, code, *texts):
        assert self.wait() == code and all(text in self.log for text in texts), f"{self._code}\n{self.log}"
        return self


def _serve():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in IMPORTS.split():
        importlib.import_module(name)
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif not (answer := os.fork()):
            try:
                _be_ybload(**request)
            except Exception:
                os._exit(99)
        print(json.dumps(answer), flush=True)


def _be_ybload(args, output, env, constants, shared, file_limit):
    from ybload.cli.ybload import main

    os.chdir(os.path.dirname(output))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    os.environ.update(env)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for dotted, value in constants.items():
        module, _, name = dotted.rpartition(".")
        assert hasattr(sys.modules[f"ybload.{module}"], name)
        setattr(sys.modules[f"ybload.{module}"], name, value)
    if shared:
        from tests.support.sharing import share_rows

        share_rows()
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    sys.argv = ["ybload", *args]
    main()


if __name__ == "__main__":
    _serve()
