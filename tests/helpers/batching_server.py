"""A stand-in for TF Serving's batching: how it splits, pads and merges the requests for one signature.

It follows `batching_session.cc`, `batching_util.cc` and `shared_batch_scheduler.h`. All the requests arrive before
the batch's timeout, which is the worst case.
"""

import re

import numpy as np


class Refused(Exception):
    """The server answers with an error, which is not a wrong answer."""


def read_config(text):
    entries = re.findall(r"(\w+)(?: \{ value)?: (\w+)", text)
    return {name: value == "true" if value in ("true", "false") else int(value) for name, value in entries}


def serve(config, run, requests):
    """Each request's outputs, or the `Refused` that it gets. `run` answers one merged batch."""
    splits = config.get("enable_large_batch_splitting")
    capacity = config["max_execution_batch_size" if splits else "max_batch_size"]
    batches, room, parts = [], 0, [[] for _ in requests]
    for number, request in enumerate(requests):
        size, first = _rows(request), 0
        if size > config["max_batch_size"]:
            parts[number].append(Refused("Task size is larger than maximum input batch size"))
            continue
        while first < size:  # A split request first fills up the open batch.
            if not room or (not splits and size > room):
                batches.append([])
                room = capacity
            taken = min(room, size - first)
            batches[-1].append((number, {name: values[first : first + taken] for name, values in request.items()}))
            first, room = first + taken, room - taken

    for batch in batches:
        tasks = [task for _, task in batch]
        try:
            outputs = run({name: _merge([task[name] for task in tasks], config) for name in tasks[0]})
            answers = _split(outputs, [_rows(task) for task in tasks])
        except Refused as error:
            answers = [error] * len(batch)
        for (number, _), answer in zip(batch, answers, strict=True):
            parts[number].append(answer)
    return [_rejoin(own) for own in parts]


def _rows(tensors):
    (size,) = {len(values) for values in tensors.values()}
    return size


def _merge(tensors, config):
    if config.get("pad_variable_length_inputs"):
        shape = np.max([tensor.shape for tensor in tensors], axis=0)[1:]
        tensors = [_pad(tensor, shape) for tensor in tensors]
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        raise Refused("Tensors from different tasks have different shapes and padding is turned off")
    return np.concatenate(tensors)


def _pad(tensor, shape):
    if not tensor.size and np.prod(shape):
        raise Refused("Got empty tensor in batch of non-empty tensors")
    padded = np.full((len(tensor), *shape), tensor.flat[0] if tensor.size else None, tensor.dtype)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded


def _split(outputs, sizes):
    assert _rows(outputs) == sum(sizes)
    pieces = {name: np.split(values, np.cumsum(sizes)[:-1]) for name, values in outputs.items()}
    return [{name: pieces[name][index] for name in outputs} for index in range(len(sizes))]


def _rejoin(parts):
    if refusals := [part for part in parts if isinstance(part, Refused)]:
        return refusals[0]
    # The server copies the parts' bytes without comparing their widths. Where NumPy raises, it would return garbage.
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
