"""Commands that run the service."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import closing, suppress
from typing import Any

import click
from pydantic import SecretStr

from item2vec import events, trainer
from item2vec.app.core.settings import ServeSettings
from item2vec.cli.options import OrderedGroup, register_command, to_kwargs
from item2vec.cli.output import summary
from item2vec.index.core.errors import InputError

GENERATED_KEY_BYTES = 18

commands = OrderedGroup()


def _start_server(settings: ServeSettings, listener: Any, demo: dict[str, Any] | None = None) -> None:
    """Print the service's URLs, and serve on the bound socket `listener` until SIGINT or SIGTERM.

    If no admin key is set and standard error is a terminal, generate one and include it in the console's URL. `demo`
    holds the arguments of `install_storefront`, or is None for no storefront.
    """
    from item2vec.app.server import runner

    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    host = f"[{host}]" if ":" in host else host
    base_url, key_fragment = f"http://{host}:{listener.getsockname()[1]}", ""
    if settings.admin_key is None and sys.stderr.isatty():
        admin_key = secrets.token_urlsafe(GENERATED_KEY_BYTES)
        settings, key_fragment = settings.model_copy(update={"admin_key": SecretStr(admin_key)}), f"#key={admin_key}"
    click.echo(
        f"Serving on {base_url} (try {base_url}/popular; the routes are at /docs)\n"
        f"Console: {base_url}/console{key_fragment}",
        err=True,
    )
    if demo:
        click.echo(f"Storefront: {base_url}/shop/", err=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn re-raises SIGTERM after its graceful shutdown
    runner.run_server(settings, listener, demo)


@register_command(commands, ServeSettings, None)
def serve(settings: ServeSettings) -> None:
    """Serve the store over HTTP, and load each new version when it is published."""
    from item2vec.app.server.runner import bind_socket

    with bind_socket(settings) as listener:
        with closing(events.EventLog.from_settings(settings)) as log:
            log.verify_binding()  # fail early: uvicorn would keep restarting a worker that raises this error
        _start_server(settings, listener)


@commands.command("compile")
def compile_kernels() -> None:
    """Compile the Numba kernels into the installation directory, for example in an image build, to speed up startup."""
    from item2vec.index.kernels.numba_compat.cache import INSTALLED_CACHE_DIRECTORY
    from item2vec.index.serving.warm_up import warm_up_kernels

    with suppress(OSError):
        INSTALLED_CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if not os.access(INSTALLED_CACHE_DIRECTORY, os.W_OK):
        raise InputError(f"Cannot write to {INSTALLED_CACHE_DIRECTORY}. Run this as the user who installed item2vec.")
    os.environ["NUMBA_CACHE_DIR"] = str(INSTALLED_CACHE_DIRECTORY)
    warm_up_kernels()
    click.echo(f"Compiled into {INSTALLED_CACHE_DIRECTORY}", err=True)


@register_command(commands, ServeSettings, None, name="demo")
def run_demo(settings: ServeSettings) -> None:
    """Train on a synthetic shop in a temporary store, and serve it with a storefront."""
    from item2vec.app.server.runner import bind_socket
    from item2vec.app.storefront.demo import add_storefront_urls
    from item2vec.cli.output.progress import show_progress
    from item2vec.trainer.core.synthetic_shop import generate_synthetic_shop

    with bind_socket(settings) as listener, tempfile.TemporaryDirectory(prefix="item2vec-demo-") as directory:
        # Synthetic orders must not be written to a real event log that is configured in the environment.
        store, events_db = f"{directory}/store", f"sqlite:///{directory}/events.sqlite"
        click.echo("This shop is synthetic: its products, customers and orders are generated.", err=True)
        orders, catalogue = generate_synthetic_shop()
        with show_progress() as progress:
            report = trainer.train(
                orders, store, catalog=add_storefront_urls(catalogue), events_db=events_db, progress=progress
            )
        click.echo("\n".join(["", *summary.format_examples(report), ""]), err=True)
        # The storefront discloses `results_key` to any visitor, so it must never be a key that the user configured.
        results_key = None if settings.monitor_key else secrets.token_urlsafe(GENERATED_KEY_BYTES)
        monitor_key = settings.monitor_key or results_key
        demo_settings = {"store": store, "events_db": events_db, "track": True, "monitor_key": monitor_key}
        _start_server(ServeSettings(**to_kwargs(settings) | demo_settings), listener, {"results_key": results_key})
