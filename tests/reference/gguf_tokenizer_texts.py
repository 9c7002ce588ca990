"""Varied texts for comparing tokenizers. They are the same on every run."""

import random

WRITTEN = [
    "", " ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", " \n \n\t\n  ", "a", " a", "a ", "  two  spaces  ", "a\tb\t\tc",
    "Hello world", " Hello, World!", "HELLO WORLD", "camelCaseName HTTPServer XMLHttpRequest", "snake_case __init__",
    "I'm sure they'll say it's fine, we've won't", "I'M SURE THEY'LL SAY IT'S", "rock 'n' roll, y’all", "'s 't ''ve",
    "1", "12", "123", "1234", "1234567890", "3.14159 -2e10 1,000,000.50", "v2.0.1 0xFF a1b22c333", "  42\n  7", "٣٤٥٦ १२३४ ½ ²",
    "...", "!!!???", "a--b---c", "(x) [y] {z}", "$5 + 3^2 = <14> | ~`q`", "#tag # // note /* c */", "<?php echo 1; ?>", "#",
    "https://example.com/a/b?c=d&e=f#g", "name@example.org", "C:\\Users\\me\\file.txt", "/usr/bin/env\n/next;\n/",
    '{"name": "Ada", "tags": [1, 2, null]}', "<table><tr><td>cell</td></tr></table>", "**bold** _it_\n- one\n- two\n",
    "def f(x):\n    if x:\n        return x + 1\n\n", "for (int i = 0; i < n; ++i) {\r\n\tsum += a[i];\r\n}",
    "SELECT * FROM t WHERE id >= 10;", "__proto__ constructor toString", "aaaaaaaaaaaaaaaaaaaaaaa", "=" * 37, "ab" * 60,
    "Voilà, ça coûte 5 € à Noël.", "Größe, Straße, ÄÖÜ", "¿Qué año? ¡Sí!", "İstanbul'da ılık", "Tiếng Việt có nhiều việc",
    "Привет, мир! ПриветМир", "Γειά σου Κόσμε ΟΔΟΣ", "שלום עולם", "مَرْحَبًا بالعالم، أهلا", "नमस्ते दुनिया।", "สวัสดีชาวโลก",
    "你好，世界！今天是2024年。", "こんにちは、カタカナと漢字。", "안녕하세요 세계", "გამარჯობა", "ＡＢＣ１２３ ｶﾀｶﾅ", "ﬁne ™ Ⅳ ℃", "𝐁𝐨𝐥𝐝 𠜎",
    "cafe\u0301 re\u0301sume\u0301", "\u1112\u1161\u11ab", "🙂", "ok 👍🏽 👨‍👩‍👧 🇫🇷 ❤️", "∑ x² ≤ ∞ → ∀y", "“quoted” — dash…",
    "a\u00a0b\u2003c\u3000d", "zero\u200bwidth\u00adsoft", "\ufeffstart", "\ufeff# title", "\ufeff// code", "\ufffd", "a\x01b\x7f\x1b[0m",
    "a\u2028b\x0bc\x0cd\x85e", "▁ lower▁▁block", "##ing", "[PAD32011] [PAD151646] [unused1]", "<0x41>",
]  # fmt: skip
RUNS = [f"x{space * count}y" for space in " \n\t" for count in (3, 7, 16, 17, 33, 70)]
JOINTS = ["", " ", " ", "  ", "\n", ", ", ".\n\n", "\t"]


def plain_texts(prose, count=300):
    chance = random.Random(16)
    words = prose.split()
    texts = WRITTEN + RUNS
    while len(texts) < count:
        start = chance.randrange(len(words))
        parts = [" ".join(words[start : start + 3]), *chance.sample(WRITTEN, 2)]
        cuts = [part[chance.randrange(len(part) // 2 + 1) :][:14] for part in chance.sample(parts, 3)]
        texts.append("".join(cut + chance.choice(JOINTS) for cut in cuts))
    return texts


def marked_texts(markers):
    forms = ["{0}", "a{0}b", "one {0} two", "{0}\nuser\n\n{0}{0}  end"]
    return [form.format(marker) for marker in markers for form in forms]
