"""Serves samples from a small language model: GET /sample?count=8 gives lists of tokens."""

import argparse
import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel

LENGTH = 16


def make_model(seed: int) -> GPT2LMHeadModel:
    """Small enough for a CPU, and with random weights, so that nothing is downloaded."""
    torch.manual_seed(seed)
    config = GPT2Config(vocab_size=64, n_positions=LENGTH, n_embd=32, n_layer=2, n_head=2)
    config.bos_token_id = config.eos_token_id = None
    config.initializer_range = 0.3  # for a strong taste, which the student can learn
    return GPT2LMHeadModel(config)


class Handler(BaseHTTPRequestHandler):
    model: GPT2LMHeadModel

    def do_GET(self) -> None:
        address = urlparse(self.path)
        samples = []
        if address.path == "/sample":
            prompts = torch.zeros(int(parse_qs(address.query)["count"][0]), 1, dtype=torch.long)
            mask = torch.ones_like(prompts)
            samples = self.model.generate(
                prompts, attention_mask=mask, do_sample=True, max_length=LENGTH
            ).tolist()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(samples).encode())

    def log_message(self, *_: object) -> None:
        """A line for each request would drown the trainers' own."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    Handler.model = make_model(seed=0).eval()
    server = HTTPServer((args.host, args.port), Handler)
    print(f"serving on port {args.port}, with pid {os.getpid()}")
    server.serve_forever()


if __name__ == "__main__":
    main()
