"""Trains an LSTM on the adding problem: to sum the two marked numbers of a sequence."""

import tachy
from tachy import Rng, Tensor, nn

LENGTH = 20


class Adder(nn.Module):
    def __init__(self, hidden: int, rng: Rng) -> None:
        super().__init__()
        self.lstm = nn.Lstm(2, hidden, rng)
        self.head = nn.Linear(hidden, 1, rng)

    def forward(self, sequences: Tensor) -> Tensor:
        outputs, _ = self.lstm(sequences)
        return self.head(outputs[-1])[:, 0]


def problems(batch: int, rng: Rng) -> tuple[Tensor, Tensor]:
    """Sequences of [LENGTH, batch, 2], with a number and its mark at each step, and their sums."""
    numbers = rng.uniform([LENGTH, batch])
    marks = (rng.uniform([LENGTH, batch]).argsort(0) < 2).to(tachy.float32)
    return tachy.stack([numbers, marks], axis=-1), (numbers * marks).sum(axis=0)


def main() -> None:
    rng = Rng(0)
    net = Adder(32, rng)
    adam = nn.Adam(net.parameters(), learning_rate=1e-2)

    @tachy.compile
    def train_step() -> Tensor:
        sequences, sums = problems(64, rng)
        loss = nn.mse_loss(net(sequences), sums)
        adam.step(nn.clip_by_norm(tachy.grad(loss, net.parameters()), 1.0))
        return loss

    for step in range(1, 1001):
        loss = train_step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    sequences, sums = problems(1000, rng)
    print(f"squared error, where guessing gives 0.167: {nn.mse_loss(net(sequences), sums).item():.4f}")


if __name__ == "__main__":
    main()
