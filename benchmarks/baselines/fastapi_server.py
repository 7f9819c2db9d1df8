"""Serves a baseline's model with FastAPI: `SCRIPT --port PORT`.

Concurrent requests are batched into one model call.
"""

import asyncio
import base64
import sys
from typing import Any

import pandas as pd
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json

from benchmarks.baselines.runner import load_predictor

Rows = list[dict[str, Any]]
predict_frame = load_predictor(sys.argv[1])
pending_requests: list[tuple[Rows, asyncio.Future[list[str]]]] = []
app = FastAPI()


def predict_json_lines(rows: Rows) -> list[str]:
    """Returns one JSON string per prediction row."""
    frame = pd.DataFrame(rows)
    if "image" in frame:
        frame["image"] = frame.image.map(base64.b64decode)
    return predict_frame(frame).to_json(orient="records", lines=True).splitlines()


def flush_pending_requests() -> None:
    """Predicts all pending requests in one batch and resolves their futures."""
    lines, start = predict_json_lines([row for rows, _ in pending_requests for row in rows]), 0
    for rows, future in pending_requests:
        future.set_result(lines[start : start + len(rows)])
        start += len(rows)
    pending_requests.clear()


@app.post("/predict")
async def predict(request: Request) -> Response:
    """Queues the request's rows for the next batch and returns their predictions."""
    rows, loop = from_json(await request.body())["rows"], asyncio.get_running_loop()
    if not pending_requests:
        loop.call_later(0.001, flush_pending_requests)
    future = loop.create_future()
    pending_requests.append((rows, future))
    return Response(f"[{','.join(await future)}]")


@app.post("/forecast")
async def forecast(request: Request) -> Response:
    """Returns forecasts without batching, because two requests may use the same series ID."""
    return Response(f"[{','.join(predict_json_lines(from_json(await request.body())['rows']))}]")


@app.post("/empty")
async def discard_request(request: Request) -> Response:
    """Reads the body and returns. This is the upper bound on any handler's throughput."""
    await request.body()
    return Response("{}")


@app.get("/health")
async def get_health() -> str:
    """Reports that the server is ready."""
    return "ok"


uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
