#!/usr/bin/env python3
"""Exports a set of .pte cases into FOLDER/SET. Cases that are already there are kept."""

import argparse
import importlib
import sys
from pathlib import Path

from exporter import write_all


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", choices=("models", "layers", "fixtures"))
    parser.add_argument("names", nargs="*", help="default: the whole set")
    args = parser.parse_args()
    makers = getattr(importlib.import_module(args.set), args.set.upper())
    failed = write_all({name: makers[name] for name in args.names or makers}, args.folder / args.set)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
