"""Running the examples in the manual."""

import os
import re
import shutil

from tests.support import programs
from tests.support.programs import ROOT, SCRIPTS


def fenced(text):
    """The language and the content of each code block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)


def blocks(page, language):
    return [code for each, code in fenced((ROOT / "docs" / page).read_text()) if each == language]


def shell(command, db, **env):
    env |= {"YBDATABASE": db.uri, "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    done = programs.run(shutil.which("bash"), "-e", "-c", command, env=env)
    assert done.code == 0, done.log
    return done
