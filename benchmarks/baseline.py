"""What people glue together: FastAPI, river, and one durable SQLite commit an event. `baseline.py DATABASE PORT`."""

import json
import sqlite3
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from river.linear_model import BayesianLinearRegression

app, model = FastAPI(), BayesianLinearRegression()
log = sqlite3.connect(sys.argv[1], isolation_level=None)
log.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (body BLOB)")


# Coroutines on raw requests: FastAPI's quickest form, with no thread pool and no validation.
@app.post("/streams/m/events")
async def learn(request: Request):
    event = json.loads(body := await request.body())
    position = log.execute("INSERT INTO events VALUES (?)", [body]).lastrowid
    y = event.pop("y")
    model.learn_one(event, y)
    return JSONResponse({"position": position})


@app.post("/models/m/predict")
async def predict(request: Request):
    found = model.predict_dist_one((await request.json())["inputs"][0])
    return JSONResponse({"mean": found.mu, "sd": found.sigma})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False, log_level="warning")
