"""Embed sentences with MiniLM's published ONNX file, and find the nearest one to each."""

import timeit

import numpy as np
from tokenizers import Tokenizer

from pooldnn.integrations.onnx import load
from tools.downloads import FAILURES, fetch

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cup of coffee stands on the table.",
    "The train to the coast leaves at noon, if the track is clear.",
    "Somebody has left an espresso in the kitchen.",
    "When does the next railway service depart?",
]


def embed(engine=None):
    try:
        model, vocabulary = (fetch(MODEL, name) for name in ("onnx/model.onnx", "tokenizer.json"))
    except FAILURES as error:
        print(f"No embeddings: {MODEL} could not be downloaded ({error}).")
        return
    network, tokenizer = load(model, engine), Tokenizer.from_file(str(vocabulary))
    tokenizer.no_padding()  # one network runs every length

    def vector(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        mean = network(ids, np.ones_like(ids), np.zeros_like(ids))[0].mean(0)
        return mean / np.linalg.norm(mean)

    vectors = np.array(list(map(vector, SENTENCES)))
    seconds = min(timeit.repeat(lambda: list(map(vector, SENTENCES)), number=1, repeat=10))
    print(f"{MODEL} embeds {len(SENTENCES)} sentences in {seconds * 1e3:.1f} ms. The nearest are:")
    likeness = vectors @ vectors.T - 2 * np.eye(len(SENTENCES))
    for sentence, row in zip(SENTENCES, likeness, strict=True):
        print(f"  {sentence}\n    {row.max():.2f}  {SENTENCES[row.argmax()]}")


if __name__ == "__main__":
    embed()
