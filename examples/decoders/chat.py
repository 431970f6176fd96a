"""Chats with SmolLM2, or another model that uses ChatML, served as "chat": chat.py smollm2/tokenizer.json

Needs `pip install tokenizers`. docs/decoders.md says how to get the model.
"""

import sys
from collections.abc import Iterator

import numpy as np
import xnnd
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>"
TURN = "\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
TEMPERATURE = 0.3
MAX_ANSWER = 300


def sample(logits: NDArray[np.float32], random: np.random.Generator) -> int:
    """The largest of the logits plus Gumbel noise is a draw from their softmax."""
    return int(np.argmax(logits / TEMPERATURE + random.gumbel(size=logits.shape)))


def answer(stream: xnnd.Stream, tokenizer: Tokenizer, question: str) -> Iterator[str]:
    end = tokenizer.token_to_id("<|im_end|>")
    text = DecodeStream(skip_special_tokens=True)
    random = np.random.default_rng()
    logits = stream.step(input_ids=[tokenizer.encode(TURN.format(question)).ids])["logits"]
    for _ in range(MAX_ANSWER):
        token = sample(logits, random)
        if token == end:
            break
        yield text.step(tokenizer, token) or ""
        logits = stream.step(input_ids=[[token]])["logits"]
    stream.step(input_ids=[[end]])


def main() -> None:
    tokenizer = Tokenizer.from_file(sys.argv[1])
    with xnnd.Client() as client, client.stream("chat") as stream:
        stream.step(input_ids=[tokenizer.encode(SYSTEM).ids])
        start = stream.length
        for question in sys.stdin:
            try:
                for piece in answer(stream, tokenizer, question.strip()):
                    print(piece, end="", flush=True)
            except xnnd.Limit:
                print("\n(The context is full, so the chat starts again.)", end="")
                stream.rewind(start)  # the system prompt stays in the cache
            print("\n")


if __name__ == "__main__":
    main()
