"""The least server that lets the benchmark drive PEFT as it drives Ringlet's /train/step."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import peft
import torch
from transformers import AutoModelForCausalLM

reference, threads, dtype, rank = sys.argv[1:]
torch.set_num_threads(int(threads))
base = AutoModelForCausalLM.from_pretrained(reference, dtype=getattr(torch, dtype))
model = peft.get_peft_model(base, peft.LoraConfig(r=int(rank), lora_alpha=2 * int(rank), target_modules="all-linear"))
parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimiser = torch.optim.AdamW(parameters)


def step(examples, learning_rate):
    tokens, targets = (torch.tensor([example[key] for example in examples]) for key in ["tokens", "targets"])
    loss = torch.nn.functional.cross_entropy(model(tokens, use_cache=False).logits.float().flatten(0, 1), targets.flatten())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
    optimiser.param_groups[0]["lr"] = learning_rate
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({"step": 0, "loss": step(request["examples"], request["learning_rate"])}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"Ready at http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
