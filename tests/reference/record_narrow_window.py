"""Records the tiny Gemma 3's logits with a sliding window that is narrower than a picture. Run record_vision.py first."""

import json
from pathlib import Path

import numpy
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

FOLDER = Path(__file__).parent.parent / "fixtures/vision/gemma3"
WINDOW, CHAT = 6, 1

chat = json.loads((FOLDER / "reference.json").read_text())["chats"][CHAT]
config = AutoConfig.from_pretrained(FOLDER)
config.text_config.sliding_window = WINDOW
model = AutoModelForImageTextToText.from_pretrained(FOLDER, config=config, dtype=torch.float32).eval()

(name,) = [part["image_url"]["url"] for part in chat["messages"][-1]["content"] if part["type"] == "image_url"]
side = config.vision_config.image_size
pixels = numpy.fromfile(FOLDER / "pixels" / f"{name}.rgb", numpy.uint8).reshape(1, side, side, 3)
ids = torch.tensor([chat["ids"]])
with torch.no_grad():
    logits = model(
        input_ids=ids,
        token_type_ids=(ids == config.image_token_index).long(),
        pixel_values=torch.tensor(pixels / 127.5 - 1).float().permute(0, 3, 1, 2),
    ).logits[0, -1]
record = {"window": WINDOW, "chat": CHAT, "logits": [float(f"{value:.6g}") for value in logits.tolist()]}
(FOLDER / "narrow-window.json").write_text(json.dumps(record) + "\n")
