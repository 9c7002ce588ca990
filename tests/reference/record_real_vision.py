"""Records what transformers computes in float32 for the real models that see.

    pip install torch torchvision transformers pillow sentencepiece protobuf
    python tests/reference/record_real_vision.py
"""

import json
from pathlib import Path

import torch
import transformers as hf
from PIL import Image, ImageDraw, ImageFont

FOLDER = Path(__file__).parent.parent / "fixtures" / "real-vision"
SMOLVLM, SIGLIP = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/siglip-base-patch16-224"
LABELS = ["a drawing of a house", "a Dog's bowl", "a city at night"]


def draw():
    """The sign has 4 tiles and the whole, and the house 12 and the whole."""
    sign = Image.new("RGB", (800, 160), "white")
    ImageDraw.Draw(sign).text((400, 80), "OPEN UNTIL 9", "darkred", ImageFont.load_default(96), anchor="mm")
    sign.save(FOLDER / "sign.png")
    house = Image.new("RGB", (640, 480), "skyblue")
    pen = ImageDraw.Draw(house)
    pen.rectangle((0, 360, 640, 480), "green")
    pen.ellipse((500, 30, 600, 130), "yellow")
    pen.rectangle((180, 220, 420, 400), "red")
    pen.polygon([(150, 220), (300, 100), (450, 220)], "saddlebrown")
    pen.rectangle((275, 310, 325, 400), "black")
    for left in (205, 350):
        pen.rectangle((left, 250, left + 45, 295), "white")
    house.save(FOLDER / "house.jpg", quality=90)


@torch.no_grad()
def chats():
    processor = hf.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_processor = hf.AutoImageProcessor.from_pretrained(SMOLVLM, backend="pil")
    model = hf.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32).eval()
    for file, question, detail in [
        ("sign.png", "What does the sign say?", "low"),
        ("sign.png", "What does the sign say?", "auto"),
        ("house.jpg", "Describe this picture.", "auto"),
    ]:
        processor.image_processor.do_image_splitting = detail != "low"
        messages = [dict(role="user", content=[dict(type="image", path=str(FOLDER / file)), dict(type="text", text=question)])]
        inputs = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt")
        length = inputs["input_ids"].shape[1]
        tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, length:]
        yield dict(
            file=file, question=question, detail=detail, tiles=inputs["pixel_values"].shape[1], promptTokens=length,
            tokens=len(tokens), text=processor.decode(tokens, skip_special_tokens=True),
        )


def classified():
    processor = hf.AutoImageProcessor.from_pretrained(SIGLIP, backend="pil")
    pipeline = hf.pipeline("zero-shot-image-classification", SIGLIP, image_processor=processor, dtype=torch.float32)
    return dict(file="house.jpg", candidate_labels=LABELS, result=pipeline(str(FOLDER / "house.jpg"), candidate_labels=LABELS))


FOLDER.mkdir(exist_ok=True)
draw()
reference = dict(transformers=hf.__version__, smolvlm=dict(model=SMOLVLM, chats=list(chats())), siglip=dict(model=SIGLIP, **classified()))
(FOLDER / "reference.json").write_text(json.dumps(reference, indent=1) + "\n")
