"""Trains a character-level GPT on a text file, by default this one, and lets it write."""

import argparse
from pathlib import Path

import tachy
from tachy import Rng, Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int, rng: Rng) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, rng)
        self.projection = nn.Linear(width, width, rng)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Mlp([width, 4 * width, width], "gelu", rng)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        qkv = self.qkv(self.attention_norm(x)).reshape(batch, length, 3, self.heads, -1)
        q, k, v = tachy.unbind(qkv.permute(2, 0, 3, 1, 4), 0)
        x = x + self.projection(tachy.attention(q, k, v, causal=True).transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.mlp_norm(x))


class Gpt(nn.Module):
    def __init__(self, tokens: int, length: int, width: int, heads: int, layers: int, rng: Rng) -> None:
        super().__init__()
        self.tokens = nn.Embedding(tokens, width, rng)
        self.positions = nn.Embedding(length, width, rng)
        self.blocks = nn.Sequential(*(Block(width, heads, rng) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, tokens, rng)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(tachy.arange(tokens.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--length", type=int, default=32, help="characters of context")
    args = parser.parse_args()

    text = args.text.read_text(encoding="utf-8")
    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    data = tachy.tensor([numbers[character] for character in text])

    rng = Rng(0)
    gpt = Gpt(len(alphabet), args.length, width=64, heads=4, layers=2, rng=rng)
    adam = nn.AdamW(gpt.parameters(), learning_rate=3e-3)

    @tachy.compile
    def train_step() -> Tensor:
        starts = rng.integers([16, 1], len(data) - args.length)
        windows = data[starts + tachy.arange(args.length + 1)]
        loss = nn.cross_entropy(gpt(windows[:, :-1]), windows[:, 1:])
        adam.step(nn.clip_by_norm(tachy.grad(loss, gpt.parameters()), 1.0))
        return loss

    @tachy.compile
    def advance(context: Tensor) -> Tensor:
        token = nn.Categorical(gpt(context[None])[:, -1] / 0.7).sample(rng)
        return tachy.concatenate([context[1:], token])

    for step in range(1, args.steps + 1):
        loss = train_step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    context, written = data[: args.length], text[: args.length]
    for _ in range(200):
        context = advance(context)
        written += alphabet[context[-1].item()]
    print(written)


if __name__ == "__main__":
    main()
