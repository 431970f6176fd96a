"""Frigate's ZMQ detector over a served model: `python -m xnnd.frigate --endpoint ENDPOINT MODEL`."""
