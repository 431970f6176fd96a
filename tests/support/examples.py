"""Runs what the docs show, against the digit reader in examples/."""

import json
import os
import re
import subprocess
from typing import Any

from .daemon import BUILD, SOURCE, TIMEOUT, Daemon

DIGITS = SOURCE / "examples/digits"


def code_blocks(page: str, language: str) -> list[str]:
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", (SOURCE / "docs" / page).read_text(), re.M | re.S)
    assert blocks, f"{page} has no {language} block"
    return blocks


def digits_daemon(models: dict[str, Any] | None = None, files: dict[str, bytes] | None = None) -> Daemon:
    """Serves the example's own config, and any further models."""
    config = json.loads((DIGITS / "xnnd.json").read_text())
    config["models"] |= models or {}
    return Daemon(
        config, {name: (DIGITS / name).read_bytes() for name in ("digits.onnx", "labels.txt")} | (files or {})
    )


def run_as_user(daemon: Daemon, *command: object) -> str:
    """What a command prints, in a scratch folder that has examples/, with our programs and package at hand."""
    if not (daemon.dir / "examples").exists():
        (daemon.dir / "examples").symlink_to(SOURCE / "examples")
    env = os.environ | {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "PYTHONPATH": str(SOURCE / "client/python"),
        "XNND_SOCKET": str(daemon.socket),
    }
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=daemon.dir, env=env, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, f"{words}: status {done.returncode}: {done.stderr}"
    return done.stdout


def run_shell_blocks(daemon: Daemon, page: str) -> str:
    return run_as_user(daemon, "bash", "-euo", "pipefail", "-c", "".join(code_blocks(page, "sh")))
