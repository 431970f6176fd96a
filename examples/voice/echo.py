"""Has a Wyoming server speak a text, and prints what it then hears in that sound: echo.py tcp://HOST:PORT TEXT"""

import asyncio
import sys

from wyoming.asr import Transcribe
from wyoming.client import AsyncClient
from wyoming.event import Event
from wyoming.info import Describe
from wyoming.tts import Synthesize
from wyoming.wake import Detect


async def ask(uri: str, events: list[Event], *last: str) -> list[Event]:
    """The answers, up to one of the types `last`."""
    answers: list[Event] = []
    async with AsyncClient.from_uri(uri) as client:
        for event in events:
            await client.write_event(event)
        while not answers or answers[-1].type not in last:
            answer = await client.read_event()
            if not answer or answer.type == "error":
                sys.exit(answer.data["text"] if answer else "the server closed the connection")
            answers.append(answer)
    return answers


async def await_server(uri: str) -> None:
    for _ in range(300):
        try:
            if (await ask(uri, [Describe().event()], "info"))[-1].data["tts"]:
                return
        except OSError:
            pass
        await asyncio.sleep(0.1)
    sys.exit(f"no server with a voice answers at {uri}")


async def main(uri: str, text: str) -> None:
    await await_server(uri)
    sound = await ask(uri, [Synthesize(text).event()], "audio-stop")
    woken = (await ask(uri, [Detect().event(), *sound], "detection", "not-detected"))[-1]
    print("wake word:", woken.data.get("name", "none"))
    print("heard:", (await ask(uri, [Transcribe().event(), *sound], "transcript"))[-1].data["text"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
