"""Times PyTorch's training step of each model of the suite, eagerly and as a CUDA graph.

It needs bench/ and bench/suite on PYTHONPATH.
"""

from functools import partial

import torch
from batches import SHAPES, batch_for
from in_pytorch import MODELS, loss_of
from peer_gpu_timing import allow_tf32, measure, modes, parser_with_options, report


def timed(model: str, mode: str, device: str, seconds: float, rows: int | None) -> dict[str, float]:
    x, y = (torch.from_numpy(each[:rows]).to(device) for each in batch_for(model))
    net = MODELS[model]().to(device)
    adam = torch.optim.Adam(net.parameters(), fused=True, capturable=mode == "graph")

    def step() -> torch.Tensor:
        adam.zero_grad()
        loss = loss_of(net(x), y)
        loss.backward()
        adam.step()
        return loss.detach()

    return measure(step, mode, device, seconds)


def main() -> None:
    parser = parser_with_options(__doc__, None)
    parser.add_argument("models", nargs="*", default=list(SHAPES))
    args = parser.parse_args()
    allow_tf32(False)
    torch.backends.cudnn.benchmark = True
    for model in args.models:
        for mode in modes(args.device):
            report(
                model, "fp32", mode, partial(timed, model, mode, args.device, args.seconds, args.batch_size)
            )


if __name__ == "__main__":
    main()
