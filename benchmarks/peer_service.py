"""Baselines for the service: a typical FastAPI and FAISS app, and an ASGI app that sends an empty response."""

import os
from typing import Any

import faiss
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel


class BaselineCart(BaseModel):
    items: list[str]
    k: int = 10


def create_plain_app() -> FastAPI:
    """Create routes that search a FAISS HNSW index of $PEER_VECTORS. They are async, which is faster here."""
    archive, app = np.load(os.environ["PEER_VECTORS"]), FastAPI()
    ids, vectors = archive["ids"].tolist(), archive["vectors"]
    row_by_id = {item_id: row for row, item_id in enumerate(ids)}
    index = faiss.IndexHNSWFlat(vectors.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index.add(vectors)
    index.hnsw.efSearch = 64
    faiss.omp_set_num_threads(1)

    def find_nearest(item_ids: list[str], k: int) -> dict[str, Any]:
        query_rows = [row_by_id[item_id] for item_id in item_ids]
        scores, result_rows = index.search(vectors[query_rows].mean(axis=0, keepdims=True), k + len(query_rows))
        pairs = zip(result_rows[0].tolist(), scores[0].tolist(), strict=True)
        return {"items": [{"item_id": ids[row], "score": score} for row, score in pairs if row not in query_rows][:k]}

    @app.get("/similar/{item_id}")
    async def get_similar(item_id: str, k: int = 10) -> dict[str, Any]:
        return find_nearest([item_id], k)

    @app.post("/recommend")
    async def recommend_for_cart(cart: BaselineCart) -> dict[str, Any]:
        return find_nearest(cart.items, cart.k)

    return app


def create_empty_app() -> Any:
    async def send_empty_response(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body", "body": b""})

    return send_empty_response
