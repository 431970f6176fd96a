#!/usr/bin/env python3
"""Copies the fixtures that export.py wrote under FOLDER into tests/data/pte: a .pte and a .npz for each."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

TESTS = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(TESTS))
from support.pte_cases import Case  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for summary in sorted(parser.parse_args().folder.glob("fixtures/*/case.json")):
        case, target = Case.from_folder(summary.parent), TESTS / "data" / "pte" / summary.parent.name
        target.parent.mkdir(parents=True, exist_ok=True)
        for file in summary.parent.glob("*.pt[ed]"):
            shutil.copyfile(file, target.with_suffix(file.suffix))
        contents: dict[str, Any] = {"summary": json.dumps(case.summary), **dict(sorted(case.arrays.items()))}
        np.savez_compressed(target.with_suffix(".npz"), **contents)


if __name__ == "__main__":
    main()
