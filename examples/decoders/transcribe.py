"""Writes down up to 30 seconds of English speech with Whisper: transcribe.py whisper-tiny SPEECH.wav

Needs `pip install transformers soundfile soxr`, for the features and the tokens; PyTorch is not needed.
docs/decoders.md says how to get the model.
"""

import sys

import soundfile
import soxr
import xnnd
from transformers import WhisperProcessor

RATE = 16000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MAX_TOKENS = 224


def main() -> None:
    processor = WhisperProcessor.from_pretrained(sys.argv[1])
    sound, rate = soundfile.read(sys.argv[2], dtype="float32", always_2d=True)
    speech = soxr.resample(sound.mean(axis=1), rate, RATE)
    features = processor(speech, sampling_rate=RATE, return_tensors="np")["input_features"]
    tokenizer = processor.tokenizer
    tokens: list[int] = []
    with xnnd.Client() as client, client.stream("whisper-decoder") as stream:
        states = client.infer("whisper-encoder", features)[0]
        result = stream.step(input_ids=[tokenizer.convert_tokens_to_ids(PROMPT)], encoder_hidden_states=states)
        while (token := int(result["logits"].argmax())) != tokenizer.eos_token_id and len(tokens) < MAX_TOKENS:
            tokens.append(token)
            result = stream.step(input_ids=[[token]])
    print(tokenizer.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
