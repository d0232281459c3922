"""Run by a release's Python: writes every scenario to a store, and prints what the release then sees there.

python -m upgrade.write URL FOLDER [KEY]
"""

import json
import multiprocessing
import signal
import sys
from pathlib import Path

from perdure import SqlStore
from upgrade.scenarios import SCENARIOS
from upgrade.views import listing_view, run_view


def main(url, folder, *keys):
    with SqlStore(url, encryption_keys=list(keys) or None) as store:
        for kind in SCENARIOS.values():
            scenario = kind(store, Path(folder), is_release=True)
            if kind.killed_at:
                child = multiprocessing.get_context("fork").Process(target=scenario.write)
                child.start()
                child.join()
                assert child.exitcode == -signal.SIGKILL, f"{scenario.id} was not killed at {kind.killed_at}"
            else:
                scenario.write()
        json.dump({"runs": {run.id: run_view(run) for run in store.runs()}, "listing": listing_view(store)}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
