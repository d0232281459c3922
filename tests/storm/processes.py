"""The storm's processes. They are forked from a parent that has imported everything, so a kill costs little."""

import ctypes
import logging
import multiprocessing
import os
import random
import signal

_PR_SET_PDEATHSIG = 1


def die_with_parent():
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(self, role, seed, notes, function, *arguments):
        def main():
            die_with_parent()
            random.seed(seed)
            logging.basicConfig(format=f"%(created).3f {role} %(process)d %(message)s")
            function(*arguments)

        self.role, self._notes = role, notes
        self._process = multiprocessing.get_context("fork").Process(target=main)
        self._process.start()
        self.pid = self._process.pid

    @property
    def status(self):
        """None until the process has ended."""
        return self._process.exitcode

    def signal(self, number):
        # Once the process is reaped, its id may belong to someone else.
        if self.status is None:
            os.kill(self.pid, number)

    def kill(self):
        """Returns whether the process lived until now. If not, the audit hears of it."""
        was_alive = self.status is None
        self._process.kill()
        self._process.join()
        was_killed = was_alive and self.status == -signal.SIGKILL
        if not was_killed:
            self._notes.add("ended", role=self.role, process=self.pid, status=self.status)
        self._process.close()
        return was_killed
