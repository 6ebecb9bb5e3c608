"""Requests share batches, and none suffers from another."""

import asyncio
import threading

import pytest

from bert_keras_runtime.server import scheduler
from bert_keras_runtime.server.scheduler import ModelFailed, QueueFull, Scheduler


class Echo:
    """A model that waits at a gate, and fails on the text "bad"."""

    parallel_calls = 1

    def __init__(self):
        self.entered, self.gate, self.batches = threading.Event(), threading.Event(), []

    def measure(self, example):
        return ("text",), 4

    def answer(self, fields, inputs):
        self.entered.set()
        self.gate.wait()
        self.batches.append(list(inputs))
        if "bad" in inputs:
            raise RuntimeError("The secret text")
        return [{"echo": text} for text in inputs]


def behind_a_busy_model(model, requests):
    async def run():
        own = Scheduler(model)
        first = asyncio.create_task(own.answer(["first"]))
        await asyncio.to_thread(model.entered.wait)
        waiting = [asyncio.create_task(own.answer(examples)) for examples in requests]
        await asyncio.sleep(0)
        are_done_at_once = [task.done() for task in waiting]
        model.gate.set()
        _, *results = await asyncio.gather(first, *waiting, return_exceptions=True)
        own.close()
        return results, are_done_at_once

    return asyncio.run(run())


def test_waiting_requests_are_one_batch_and_a_bad_one_fails_alone(caplog):
    model = Echo()
    (one, bad, two), _ = behind_a_busy_model(model, [["a"], ["bad"], ["b", "c"]])
    assert sorted(model.batches[1]) == ["a", "b", "bad", "c"]
    assert (one, two) == ([{"echo": "a"}], [{"echo": "b"}, {"echo": "c"}])
    assert isinstance(bad, ModelFailed)
    assert "secret" not in f"{bad}{caplog.text}"


def test_a_small_request_does_not_wait_for_all_of_a_large_one():
    model = Echo()
    behind_a_busy_model(model, [["large"] * 1000, ["small"]])
    assert "small" in model.batches[1] and len(model.batches[1]) < 1000


def test_a_full_queue_refuses_at_once(monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_WAITING_EXAMPLES", 3)
    (accepted, refused), are_done_at_once = behind_a_busy_model(Echo(), [["a", "b"], ["c"]])
    assert len(accepted) == 2
    assert are_done_at_once == [False, True]
    with pytest.raises(QueueFull):
        raise refused


def test_the_examples_of_a_cancelled_request_never_run():
    async def run(model):
        own = Scheduler(model)
        first, gone = (asyncio.create_task(own.answer(examples)) for examples in (["first"] * 128, ["gone"] * 300))
        await asyncio.to_thread(model.entered.wait)
        gone.cancel()
        await asyncio.sleep(0)
        model.gate.set()
        await first
        own.close()
        return own.waiting_examples

    assert asyncio.run(run(model := Echo())) == 0
    assert not any("gone" in batch for batch in model.batches[1:])
