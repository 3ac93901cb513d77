"""Fits a small network to a noisy sine, with a compiled training step."""

import numpy as np
import tachy
from tachy import Tensor, nn


def main() -> None:
    rng = tachy.Rng(0)
    net = nn.Mlp([1, 64, 64, 1], "tanh", rng)
    adam = nn.Adam(net.parameters(), learning_rate=3e-3)

    @tachy.compile
    def train_step(x: Tensor, y: Tensor) -> Tensor:
        loss = nn.mse_loss(net(x), y)
        adam.step(tachy.grad(loss, net.parameters()))
        return loss

    data = np.random.default_rng(0)
    for step in range(1, 2001):
        x = data.uniform(-3, 3, (128, 1))
        loss = train_step(x, np.sin(2 * x) + 0.1 * data.normal(size=x.shape))
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.4f}")

    grid = tachy.linspace(-3, 3, 200).reshape(-1, 1)
    print(f"error against the true curve: {nn.l1_loss(net(grid), tachy.sin(2 * grid)).item():.4f}")


if __name__ == "__main__":
    main()
