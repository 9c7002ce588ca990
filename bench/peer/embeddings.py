"""The least server that lets the benchmark drive sentence-transformers as it drives Ringlet."""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from sentence_transformers import SentenceTransformer

torch.set_num_threads(int(sys.argv[2]))
model = SentenceTransformer(sys.argv[1], device="cpu")


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        data = [{"embedding": base64.b64encode(vector.tobytes()).decode()} for vector in model.encode(texts)]
        body = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"Ready at http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
