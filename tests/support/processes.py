"""Runs a function or a script in a child process, and talks to it in lines of JSON.

    def hold(url):                      # a top-level function of any test module
        say("inside")
        hear()

    with Child(hold, url) as child:     # killed on the way out, if it still runs
        child.expect("inside")
        child.kill()

This module does not import pytest, so that children which do not need it start quickly.
"""

import importlib.util
import inspect
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

# Only a hang takes this long.
PATIENCE = 30
KILLED = -signal.SIGKILL
_END = object()


def say(message):
    """In the child. One write, so that the lines of threads and forks do not mix."""
    os.write(1, json.dumps(message).encode() + b"\n")


def hear():
    """In the child: waits for the parent's `tell`."""
    return json.loads(sys.stdin.readline())


def eventually(condition):
    """Polls until `condition()` is true, and returns its value. For states that nothing announces."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} never became true"
        time.sleep(0.01)
    return value


class Child:
    """`program` is a function, or the text of a script. Arguments go as JSON to the one, as `argv` to the other."""

    def __init__(self, program, *arguments):
        if isinstance(program, str):
            command = ["-c", inspect.cleandoc(program), *map(str, arguments)]
        else:
            call = [inspect.getfile(program), program.__name__, json.dumps(arguments, default=os.fspath)]
            command = ["-m", "support.processes", *call]
        paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            start_new_session=True,
        )
        self.pid = self._process.pid
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(_END)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Once the child is reaped, its id may belong to someone else.
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._errors.close()

    @property
    def stderr(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def _hung(self):
        self.signal(signal.SIGABRT)  # Makes faulthandler print every thread's stack.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return AssertionError(f"the child hangs\n{self.stderr}")

    def read(self):
        """The next thing that the child says."""
        try:
            line = self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            raise self._hung() from None
        assert line is not _END, f"the child ended with {self.wait()}\n{self.stderr}"
        return json.loads(line)

    def has_spoken(self):
        """Whether `read` would return at once."""
        return not self._lines.empty()

    def expect(self, *messages):
        """The child's next messages are these, in any order."""
        heard = [self.read() for _ in messages]
        assert sorted(heard, key=repr) == sorted(messages, key=repr), f"{heard} is not {messages}\n{self.stderr}"

    def tell(self, message=None):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def signal(self, number):
        assert self._process.returncode is None, "the child has ended"
        os.kill(self.pid, number)

    def has_pending_signals(self):
        return "ShdPnd:\t0000000000000000" not in Path(f"/proc/{self.pid}/status").read_text()

    def stop(self):
        """Returns once every thread has stopped. SIGCONT wakes the child."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def kill(self, *, reap=True):
        """Returns once the child is dead. Without `reap` it stays a zombie."""
        self.signal(signal.SIGKILL)
        if reap:
            assert self.wait() == KILLED, self.stderr
        else:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def wait(self):
        """The exit status."""
        try:
            return self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise self._hung() from None

    def finish(self):
        """The child ends by itself, successfully and without a complaint."""
        status = self.wait()
        assert (status, self.stderr) == (0, ""), f"the child ended with {status}\n{self.stderr}"


def in_child(program, *arguments):
    """Runs a child to a clean end, and returns the first thing that it said."""
    with Child(program, *arguments) as child:
        said = child.read()
        child.finish()
        return said


def _main(file, function, arguments):
    # A test run that was started in the background passes on an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    getattr(module, function)(*json.loads(arguments))


if __name__ == "__main__":
    _main(*sys.argv[1:])
