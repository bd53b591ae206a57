"""Calls the ledger through the sidecar, and prints its answers."""

import time
from urllib.request import urlopen

while True:
    try:
        with urlopen("http://127.0.0.1:9001/", timeout=10) as answer:
            print(answer.read().decode(), flush=True)
    except OSError as error:
        print(f"no answer: {error}", flush=True)
    time.sleep(2)
