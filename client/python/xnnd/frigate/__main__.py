"""Answers Frigate's ZMQ detector protocol from a model that xnnd serves, and that ends in a "boxes" stage."""

import argparse
import asyncio
import logging
import sys

from .. import Error
from ._detector import Detector

try:
    from ._server import serve
except ModuleNotFoundError as missing:
    sys.exit(f"xnnd.frigate: {missing}; install this package as xnnd[frigate], or Debian's python3-zmq")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m xnnd.frigate", description=__doc__, allow_abbrev=False)
    parser.add_argument("--endpoint", required=True, help="where to listen: tcp://127.0.0.1:5555, or ipc://PATH")
    parser.add_argument("--socket", metavar="PATH", help="the daemon's; default: as for xnnctl")
    parser.add_argument("model", metavar="MODEL", help="its name in the daemon's config")
    args = parser.parse_args()
    logging.basicConfig(format="xnnd.frigate: %(message)s", level=logging.INFO)
    try:
        asyncio.run(serve(args.endpoint, Detector(args.model, args.socket)))
    except Error as cause:
        sys.exit(f"xnnd.frigate: {cause}")


if __name__ == "__main__":
    main()
