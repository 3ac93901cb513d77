"""Data parallelism. Under mpirun this file is also the program of each rank."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tachy
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn

# Open MPI must be allowed to run as root and with more ranks than cores.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


def train():
    """Trains on a batch that does not divide between two ranks, from weights that differ between them."""
    rng = tachy.Rng(0)
    net = nn.Sequential(nn.Linear(3, 4, tachy.Rng(tachy.this_rank())), nn.BatchNorm(4), nn.Dropout(0.25, rng))
    net.synchronize_batch_norm()
    sgd = nn.data_parallel(nn.Sgd(net.named_parameters(), 0.1, momentum=0.5))

    @tachy.compile
    def step(x, y):
        loss = nn.mse_loss(net(x), y)
        sgd.minimize(loss)
        return tachy.mean_over_ranks(loss)

    for x, y in zip(*np.split(np.random.default_rng(0).normal(size=(5, 7, 7)), [3], 2), strict=True):
        with tachy.Shard(7) as shard:
            loss = step(shard(x), shard(y))
    return {name: value.numpy() for name, value in (net.state() | {"loss": loss}).items()}


def check_collectives():
    rank = tachy.this_rank()
    own = {"a": tachy.tensor([1.0 + rank]), "b": tachy.tensor([10.0 * rank])}
    means = tachy.mean_over_ranks(dict(reversed(own.items())) if rank else own)
    assert (means["a"].item(), means["b"].item()) == (1.5, 5)
    assert [each.item() for each in tachy.mean_over_ranks(list(own.values()))] == [1.5, 5]
    assert tachy.sum_over_ranks(rank + 1).item() == 3

    # The outer block is left first, as a generator may do. The inner one must stay in force.
    outer, inner = tachy.Shard(5).__enter__(), tachy.Shard(3).__enter__()
    assert (inner.first, inner.count) == [(0, 2), (2, 1)][rank]
    outer.__exit__(None, None, None)
    assert tachy.mean_over_ranks(own["a"]).item() == pytest.approx(4 / 3)
    inner.__exit__(None, None, None)
    assert tachy.mean_over_ranks(own["a"]).item() == 1.5

    tachy.copy_from_first_rank(own)
    assert (own["a"].item(), own["b"].item()) == (1, 0)


def on_two_ranks(*arguments):
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    command = ["mpirun", "-n", "2", sys.executable, "-B", __file__, *arguments]
    done = subprocess.run(command, env=os.environ | MPI_SETTINGS, capture_output=True, text=True, timeout=120)
    if "built without MPI" in done.stderr:
        pytest.skip("tachy was built without MPI")
    return done


def test_two_ranks_equal_one_process(tmp_path):
    done = on_two_ranks("train", tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in (0, 1))
    for name, expected in train().items():
        assert_array_equal(first[name], second[name], name)
        assert_allclose(first[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_rank_that_raises_ends_the_others():
    done = on_two_ranks("raise")
    assert done.returncode != 0 and "only on rank 1" in done.stderr


def test_a_shard_in_one_process():
    shard, whole = tachy.Shard(3, axis=1), np.ones((2, 3))
    with shard:
        assert (shard.total, shard.first, shard.count, shard(whole).shape) == (3, 0, 3, (2, 3))
        with pytest.raises(tachy.InputError, match="is not the batch of 3"):
            shard(whole, axis=0)
    shard.__exit__(None, None, None)
    with pytest.raises(tachy.InputError, match="inside its `with` block"):
        shard(whole)
    with pytest.raises(tachy.InputError, match="at least 1 sample"):
        tachy.Shard(0)


if __name__ == "__main__":
    tachy.join_ranks()
    assert tachy.rank_count() == 2
    if sys.argv[1] == "train":
        check_collectives()
        np.savez(Path(sys.argv[2], str(tachy.this_rank())), **train())
    elif tachy.this_rank() == 1:
        raise RuntimeError("only on rank 1")
    else:
        tachy.sum_over_ranks(1)
