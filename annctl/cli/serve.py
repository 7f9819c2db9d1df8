"""`annctl serve`."""

from typing import Annotated

from typer import Option

from annctl.cli import options
from annctl.errors import require_extra


def serve(
    run: options.RunChoice = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 8000,
    max_body_mb: Annotated[
        float, Option(min=0.001, metavar="X", help="The largest request to accept.")
    ] = 10,
    reload: Annotated[
        bool, Option("--reload", help="Follow --run to the newest run that passed its gates.")
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Serve predictions over HTTP."""
    require_extra("serve", "fastapi", "fastapi_offline", "prometheus_client", "uvicorn")
    from annctl.workflows.serve import serve_newest_run, serve_run

    max_body_bytes = int(max_body_mb * 2**20)
    if reload:
        serve_newest_run(run, host, port, max_body_bytes)
    else:
        serve_run(options.open_run(run, must_pass=True), host, port, max_body_bytes)
