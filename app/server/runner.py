"""Runs the service under uvicorn, in one process or several."""

import gc
import os
import socket
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson
import uvicorn
from pydantic import SecretStr
from starlette.types import ASGIApp

from item2vec.app.core.service import RecommendationService
from item2vec.app.core.settings import ServeSettings
from item2vec.app.server.eager_connection import EagerConnection
from item2vec.app.server.factory import ServiceApp
from item2vec.app.server.no_pandas import block_pandas_import
from item2vec.app.server.supervisor import run_workers
from item2vec.index.core.errors import InputError
from item2vec.index.serving.warm_up import warm_up_kernels

_WORKER_CONFIG_VARIABLE = "ITEM2VEC_WORKER"  # passes the settings to the processes that uvicorn starts
GIL_SWITCH_SECONDS = 0.0005  # how long a reload or an expensive request may block the event loop
GC_THRESHOLD = 5000  # above the objects of one batch of events, which reference counting frees
# uvicorn's own access log and headers are disabled, because each costs as much as a list does.
UVICORN_OPTIONS: dict[str, Any] = {
    "access_log": False,
    "log_level": "warning",
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "timeout_graceful_shutdown": 25,
}


def create_worker_app() -> ASGIApp:
    block_pandas_import()
    config = orjson.loads(os.environ[_WORKER_CONFIG_VARIABLE])
    metrics_directory = Path(config["metrics_directory"]) if config["metrics_directory"] else None
    app = ServiceApp(RecommendationService(ServeSettings(**config["settings"]), metrics_directory))
    if config["demo"]:
        from item2vec.app.storefront import demo

        demo.install_storefront(app, **config["demo"])
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    gc.freeze()  # a full collection over Numba's objects would pause every request
    gc.set_threshold(GC_THRESHOLD)
    return app.entry_point


def bind_socket(settings: ServeSettings) -> socket.socket:
    """Bind before anything slow is done, so that a port in use is reported at once."""
    try:
        addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = addresses[0]
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
        listener.bind(address)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Choose another --port or --host."
        ) from None
    return listener


def run_server(settings: ServeSettings, listener: socket.socket, demo: dict[str, Any] | None = None) -> None:
    """Serve until SIGINT or SIGTERM, then finish the running requests. `demo` has a storefront's arguments, if any."""
    block_pandas_import()
    warm_up_kernels()  # once, for all workers
    values = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in settings}
    with tempfile.TemporaryDirectory(prefix="item2vec-") if settings.workers > 1 else nullcontext() as directory:
        config = {"settings": values, "metrics_directory": directory, "demo": demo}
        os.environ[_WORKER_CONFIG_VARIABLE] = orjson.dumps(config).decode()
        options: dict[str, Any] = {
            **UVICORN_OPTIONS,
            "app": f"{__name__}:create_worker_app",
            "factory": True,
            "http": EagerConnection,
            "fd": listener.fileno(),
            "workers": settings.workers,
            "timeout_keep_alive": settings.idle_seconds,
        }
        if settings.workers > 1:
            run_workers(uvicorn.Config(**options))
        else:
            uvicorn.run(**options)
