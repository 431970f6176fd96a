#!/usr/bin/env python3
"""Runs a set that export.py wrote through the built daemon. Needs only numpy; $XNND_BUILD names another build."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from support.daemon import Daemon  # noqa: E402
from support.pte_cases import Case  # noqa: E402

REFUSED_LAYERS = ("EmbeddingBag",)  # ExecuTorch has no kernel for it either


def verdict(daemon: Daemon, name: str, case: Case) -> tuple[str, str]:
    try:
        return "match", f"{case.check(daemon, name):.1e}"
    except AssertionError as error:
        message = str(error).strip()
        _, refused, names = message.partition("not supported: ")
        return ("refused", names) if refused else ("WRONG", message)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", choices=("models", "layers", "fixtures"))
    parser.add_argument("names", nargs="*", help="default: the whole set")
    args = parser.parse_args()
    names = args.names or sorted(path.parent.name for path in (args.folder / args.set).glob("*/case.json"))
    cases = {name: Case.from_folder(args.folder / args.set / name) for name in names}
    models = {key: entry for name, case in cases.items() for key, entry in case.models(name).items()}

    verdicts = []
    with Daemon({"workers": 1, "models": models}) as daemon:
        for name, case in cases.items():
            word, detail = verdict(daemon, name, case)
            verdicts.append(word)
            print(f"{word:8} {name:36} {detail}", flush=True)
    matched, refused, wrong = (verdicts.count(word) for word in ("match", "refused", "WRONG"))
    print(f"{matched} of {len(verdicts)} match, {refused} are refused by name, {wrong} are wrong")
    needed = sum(not name.startswith(REFUSED_LAYERS) for name in cases)
    return 0 if verdicts and not wrong and matched >= needed else 1


if __name__ == "__main__":
    sys.exit(main())
