"""Serves wake words, speech to text and text to speech over Wyoming, with models that xnnd serves."""

import argparse
import logging
import signal
import sys
from contextlib import suppress

from .._client import Client
from .._errors import Error, Timeout, Unavailable

try:
    from ._catalogue import Catalogue
    from ._server import Settings, listen, log, serve
except ModuleNotFoundError as missing:
    sys.exit(f"xnnd.wyoming: {missing}; install this package with its extra, as xnnd[wyoming]")

TIMEOUT = 2.0  # for the list of models, which a daemon that is up gives at once


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m xnnd.wyoming", description=__doc__)
    add = parser.add_argument
    add("--uri", default="tcp://127.0.0.1:10300", help="tcp://HOST:PORT or unix://PATH (default: %(default)s)")
    add("--wake", action="append", default=[], metavar="MODEL", help="a wake word's pipeline; may be repeated")
    add("--asr", metavar="ENCODER,DECODER", help="Whisper's two models")
    add("--tts", action="append", default=[], metavar="MODEL", help="a Piper voice; may be repeated")
    add("--threshold", type=float, default=0.5, help="the probability that is a wake word (default: %(default)s)")
    add("--language", default="auto", help="of speech for which a peer names none (default: detect it)")
    add("--socket", help="the daemon's socket (default: as xnnctl finds it)")
    options = parser.parse_args()
    options.asr = options.asr.split(",") if options.asr else []
    if len(options.asr) not in (0, 2) or not all(options.asr):
        parser.error("--asr takes two models, as ENCODER,DECODER")
    if not options.wake + options.asr + options.tts:
        parser.error("give at least one of --wake, --asr and --tts")
    if not 0 < options.threshold < 1:
        parser.error("--threshold must be between 0 and 1")
    return options


def read_models(settings: Settings) -> bool:
    """False if there is no daemon."""
    with Client(settings.socket, TIMEOUT) as client, suppress(Unavailable, Timeout):
        settings.catalogue.read_all(client)
        if settings.catalogue.asr and settings.language != "auto":
            settings.catalogue.vocabulary(client).language(settings.language)
        return True
    return False


def main() -> None:
    options = parse_options()
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s")
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: sys.exit(0))
    catalogue = Catalogue(list(dict.fromkeys(options.wake)), options.asr, list(dict.fromkeys(options.tts)))
    settings = Settings(options.socket, catalogue, options.threshold, options.language)
    try:
        has_daemon = read_models(settings)
    except Error as failure:
        sys.exit(f"xnnd.wyoming: {failure}")
    try:
        server, uri = listen(options.uri)
    except (OSError, ValueError) as failure:
        sys.exit(f"xnnd.wyoming: cannot listen on {options.uri}: {failure}")
    log.info("listening on %s", uri)
    if not has_daemon:
        log.warning("there is no daemon yet")
    serve(server, settings)


if __name__ == "__main__":
    main()
