"""Runs the steps of gpu_check.py against a deadline, and keeps its report."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Timing = dict[str, Any]
Command = Sequence[object]
Env = dict[str, str]


@dataclass(frozen=True)
class Finished:
    status: str
    out: str = ""
    err: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "ok"


def fenced(text: str) -> str:
    return f"````\n{text.strip()[-8000:]}\n````" if text.strip() else ""


class Report:
    """A Markdown report. It is rewritten after each step, so that a killed run leaves its results so far."""

    def __init__(self, path: Path, seconds: float, caution: str) -> None:
        self.path, self.caution = path, caution
        self.start = self.latest = time.monotonic()
        self.deadline = self.start + seconds
        self.headline = ""
        self.sections: list[tuple[str, str, float, str]] = []
        self.write()

    def run(self, command: Command, seconds: float, env: Env) -> Finished:
        limit = min(seconds, self.deadline - time.monotonic())
        if limit < 2:
            return Finished("NO TIME LEFT")
        words, pipe = [str(word) for word in command], subprocess.PIPE
        try:
            process = subprocess.Popen(
                words,
                env=os.environ | env,
                stdout=pipe,
                stderr=pipe,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return Finished("FAILED", err=str(error))
        try:
            out, err = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Finished("CUT SHORT", *process.communicate())
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        if process.returncode != 0:
            return Finished("FAILED", out, f"{err}\nexit status {process.returncode}")
        return Finished("FAILED" if "WRONG" in out else "ok", out, err)

    def step(self, title: str, command: Command, seconds: float, env: Env, is_markdown: bool = False) -> None:
        finished = self.run(command, seconds, env)
        body = finished.out.strip() if is_markdown else fenced(finished.out)
        self.add(title, finished.status, f"{body}\n\n{fenced(finished.err)}")

    def timings(self, title: str, command: Command, seconds: float, env: Env) -> list[Timing]:
        """Runs a benchmark that prints one JSON object per line, and returns those objects."""
        finished = self.run(command, seconds, env)
        timings = []
        for line in finished.out.splitlines():
            with contextlib.suppress(ValueError):
                timings += [json.loads(line)] if line.startswith("{") else []
        has_errors = any("error" in timing for timing in timings)
        self.add(title, "INCOMPLETE" if finished.ok and has_errors else finished.status, fenced(finished.err))
        return timings

    def add(self, title: str, status: str, body: str) -> None:
        now = time.monotonic()
        self.sections.append((title, status, now - self.latest, body.strip()))
        print(f"{now - self.start:4.0f} s  {title}: {status}", file=sys.stderr)
        if status == "FAILED":
            print(body.strip().strip("`")[-600:], file=sys.stderr)
        self.latest = now
        self.write()

    def passed(self) -> bool:
        return all(status in ("ok", "skipped") for _, status, _, _ in self.sections)

    def write(self) -> None:
        rows = [f"| {title} | {status} | {seconds:.0f} |" for title, status, seconds, _ in self.sections]
        overview = "\n".join(["| step | result | seconds |", "| --- | --- | --- |", *rows])
        bodies = [f"## {title}\n\n{body}" for title, _, _, body in self.sections if body]
        parts = ["# tachy on a GPU", self.caution, self.headline, overview, *bodies]
        self.path.write_text("\n\n".join(part for part in parts if part) + "\n", encoding="utf-8")
