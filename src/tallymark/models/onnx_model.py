"""A sentence-embedding model in ONNX form, run on this machine."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from tallymark.core.errors import ModelError, UsageError, optional_module
from tallymark.core.values import quoted

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_USUAL_WINDOW = 256
_BATCH_TOKENS = 256
_MOST_CORES = 16
# The place of the one token that stands for a text, in models that do not take the mean of all.
_POOLED = {"pooling_mode_cls_token": 0, "pooling_mode_lasttoken": -1}

_need = partial(optional_module, extra="embeddings", purpose="A local embedding model")
_lock = threading.Lock()

Find = Callable[[str], str | None]


class OnnxModel:
    """Embeds a text of any length: the mean of its windows, each as long as the model takes."""

    def __init__(self, find: Find, weights: str, tokenizer: str) -> None:
        runtime, self._numpy = _need("onnxruntime"), _need("numpy")
        # A batch on each core is a quarter faster than all cores on each batch.
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        self._cores = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_CORES))
        self._session = runtime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = {given.name for given in self._session.get_inputs()}
        editable = _need("tokenizers").Tokenizer.from_file(tokenizer)
        editable.padding = editable.truncation = None
        self._tokenizer = editable.compile()
        self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        framed = self._tokenizer.encode("a").ids
        inner = self._tokenizer.encode("a", add_special_tokens=False).ids
        start = framed.index(inner[0])
        self._before, self._after = framed[:start], framed[start + len(inner) :]
        longest = _settings(find, "tokenizer_config.json").get("model_max_length", _USUAL_WINDOW)
        window = _settings(find, "sentence_bert_config.json").get("max_seq_length")
        self._room = int(window or min(longest, _USUAL_WINDOW)) - len(framed) + len(inner)
        pooling = _settings(find, "1_Pooling/config.json")
        self._pooled_token = next((n for mode, n in _POOLED.items() if pooling.get(mode)), None)

    def embed(self, texts: list[str]) -> list[list[float]]:
        """Return a vector for each text."""
        windows = [
            (owner, [*self._before, *ids[start : start + self._room], *self._after])
            for owner, text in enumerate(texts)
            for ids in [self._tokens(text)]
            for start in range(0, max(len(ids), 1), self._room)
        ]
        sums: list[Any] = [0] * len(texts)
        batches = list(_batches(windows))
        done = self._cores.map(self._run, ([ids for _, ids in batch] for batch in batches))
        for batch, vectors in zip(batches, done, strict=True):
            for (owner, ids), vector in zip(batch, vectors, strict=True):
                sums[owner] = sums[owner] + vector * len(ids)
        return [vector.tolist() for vector in sums]

    def _tokens(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        # All such texts look alike to the model, and so would match each other.
        if 2 * sum(id in self._unknown for id in ids) > len(ids):
            raise ModelError(
                f"The embedding model cannot read {quoted(text)}; use a multilingual one."
            )
        return ids

    def _run(self, batch: list[list[int]]) -> list[Any]:
        ids = self._numpy.zeros((len(batch), len(batch[-1])), "int64")
        mask = ids.copy()
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": mask * 0}
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        if states.ndim == 2:  # the model pools by itself
            return list(states)
        real = [state[: len(tokens)] for state, tokens in zip(states, batch, strict=True)]
        token = self._pooled_token
        return [state.mean(axis=0) if token is None else state[token] for state in real]


def _batches(windows: list[tuple[int, list[int]]]) -> Iterator[list[tuple[int, list[int]]]]:
    """Group windows of about one length, as padding costs as much as text."""
    batch: list[tuple[int, list[int]]] = []
    for window in sorted(windows, key=lambda window: len(window[1])):
        size = len(window[1])
        if batch and (size * (len(batch) + 1) > _BATCH_TOKENS or size > 1.15 * len(batch[0][1])):
            yield batch
            batch = []
        batch.append(window)
    yield batch


def load_model(name: str) -> OnnxModel:
    """Load a model from a folder, or from the hub, once for the process."""
    with _lock:
        return _load(os.path.abspath(name) if os.path.isdir(name) else name)


@cache
def _load(name: str) -> OnnxModel:
    # Both libraries report usage unless told not to, before they are imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    _need("onnxruntime")  # before any download
    find: Find = partial(_in_folder, name)
    if not os.path.isdir(name):
        if os.path.isabs(name) or name.startswith((".", "~")):
            raise UsageError(f"There is no folder {name} to load an embedding model from.")
        cached = any(_on_hub(name, True, file) for file in _WEIGHTS)
        find = partial(_on_hub, name, cached and bool(_on_hub(name, True, "tokenizer.json")))
    weights = next(filter(None, map(find, _WEIGHTS)), None)
    if weights is None or (tokenizer := find("tokenizer.json")) is None:
        raise UsageError(
            f"Could not get {' or '.join(_WEIGHTS)}, and tokenizer.json, from {name}. Check the "
            "name and the network, or give a folder that has those files."
        )
    return OnnxModel(find, weights, tokenizer)


def _in_folder(folder: str, file: str) -> str | None:
    return path if os.path.isfile(path := os.path.join(folder, file)) else None


def _on_hub(name: str, offline: bool, file: str) -> str | None:
    hub = _need("huggingface_hub")
    with suppress(OSError, ValueError):
        return str(hub.hf_hub_download(name, file, local_files_only=offline))
    return None


def _settings(find: Find, file: str) -> Any:
    path = find(file)
    return {} if path is None else json.loads(Path(path).read_bytes())
