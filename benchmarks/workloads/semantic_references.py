"""The same model, one text at a time, with no padding."""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from texts import pairs
from tokenizers import Tokenizer

weights, vocabulary = (
    hf_hub_download("Xenova/all-MiniLM-L6-v2", file, local_files_only=True)
    for file in ("onnx/model.onnx", "tokenizer.json")
)
session, tokenizer = InferenceSession(weights), Tokenizer.from_file(vocabulary).compile()


def embed(text):
    ids = np.array([tokenizer.encode(text, padding=None).ids], "int64")
    given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    vector = session.run(None, given)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


print(len([embed(a) @ embed(b) for a, b in pairs(int(sys.argv[1]), range(5, 22))]))
