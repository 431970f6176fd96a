"""A Wyoming server over served models, for Home Assistant: `python -m xnnd.wyoming --help`."""
