"""Three HTTP services whose wall clocks disagree, and one causal order from their logs.

    pip install uvicorn httpx
    python services.py logs
    lamport draw logs/*.jsonl --end 20 -o services.svg

The shop calls the stock service, which calls the bank. The four numbered comments mark all the code
that stamping needs.
"""

import json
import logging
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import uvicorn

from lamport_core import LamportClock, trace
from lamport_core.services import ASGIMiddleware, JsonFormatter, StampFilter, log_recv, log_send

NODES = ["customer", "shop", "stock", "bank"]
SKEW_S = 30  # each wall clock is this far behind its caller's


def start_logging(folder: Path, node: int) -> LamportClock:
    clock = LamportClock(node)  # 1. a clock
    handler = logging.FileHandler(folder / f"{NODES[node]}.jsonl", "w")
    handler.addFilter(StampFilter(clock))  # 2. stamped JSON logs
    handler.setFormatter(JsonFormatter(node=NODES[node]))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("httpx").setLevel(logging.WARNING)

    def skew(record: logging.LogRecord) -> bool:
        record.created -= node * SKEW_S
        return True

    handler.addFilter(skew)
    return clock


def serve(folder: Path, node: int, fd: int, next_url: str) -> None:
    clock = start_logging(folder, node)

    async def on_request(request: httpx.Request) -> None:
        log_send(clock, request.headers, f"call {NODES[node + 1]}")  # 3. outgoing calls

    async def on_response(response: httpx.Response) -> None:
        log_recv(clock, response.headers, f"{NODES[node + 1]} answered")

    hooks = {"request": [on_request], "response": [on_response]}
    client = httpx.AsyncClient(event_hooks=hooks, trust_env=False, timeout=60)

    async def app(scope: dict[str, Any], receive: Callable, send: Callable) -> None:
        logging.info("working on %s", scope["path"])
        if next_url:
            (await client.get(next_url + scope["path"])).raise_for_status()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    def is_local(scope: dict[str, Any]) -> bool:
        return scope["client"][0] == "127.0.0.1"

    stamped = ASGIMiddleware(app, clock, trust=is_local)  # 4. incoming calls
    config = uvicorn.Config(stamped, lifespan="off", log_config=None, log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=fd)])


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    clock, url = start_logging(folder, 0), ""
    with ExitStack() as stack:
        for node in 3, 2, 1:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            command = [sys.executable, __file__, folder, str(node), str(listener.fileno()), url]
            service = stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
            stack.callback(service.terminate)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        for order in range(20):
            log_send(clock, headers := {}, f"place order {order}")
            response = client.get(f"{url}/order/{order}", headers=headers).raise_for_status()
            log_recv(clock, response.headers, f"order {order} is placed")
    report(folder)


def report(folder: Path) -> None:
    logs = [map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines()) for name in NODES]
    by_stamp = list(trace.merge(*logs, key=lambda line: line["lamport"]))
    by_wall = sorted(by_stamp, key=lambda line: line["wall"])
    for order, lines in ("stamp", by_stamp), ("wall clock", by_wall):
        sent_at = {line["send"]: at for at, line in enumerate(lines) if "send" in line}
        early = sum(at < sent_at[line["recv"]] for at, line in enumerate(lines) if "recv" in line)
        print(f"received before they were sent, by {order}: {early} of {len(sent_at)} messages")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder]:
            main(Path(folder))
        case [folder, node, fd, next_url]:
            serve(Path(folder), int(node), int(fd), next_url)
        case _:
            sys.exit(__doc__)
