import pytest

from replay_buffer_ros import Sampler
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling import allocation
from replay_buffer_ros.sampling.frames import filling
from replay_buffer_ros.sampling.gather import gatherer

from support.buffers import add_steps

torch = pytest.importorskip("torch", reason='needs pip install ".[torch]"')
from replay_buffer_ros.adapters import tensor_batches  # noqa: E402

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_equal_the_samplers_arrays_also_when_cores_share_a_batch(make, device, monkeypatch):
    add_steps(buffer := make(cameras=True, capacity=99, provenance={"task": "pick"}), 0, 40)
    options = {"seed": 0, "frame_stack": 2, "n_step": 3, "random_shift": 2, "columns": ["task"]}
    plain = Sampler([buffer, buffer], **options)
    expected = [plain.sample(37) for _ in range(20)]
    for module in (allocation, filling, gatherer):
        monkeypatch.setattr(module, "SHARE_BYTES", 100)
    batches = tensor_batches(Sampler([buffer, buffer], **options), 37, device)
    got = [next(batches) for _ in expected]
    batches.close()
    for tensors, arrays in zip(got, expected, strict=True):
        assert tensors.pop("task").tolist() == arrays.pop("task").tolist()
        for key, values in arrays.items():
            assert tensors[key].device.type == device
            assert (tensors[key].cpu().numpy() == values).all(), key


@pytest.mark.parametrize("device", DEVICES)
def test_priorities_are_taken_as_tensors(make, device):
    add_steps(buffer := make(), 0, 4)
    sampler = Sampler(buffer, prioritized=True, alpha=1, beta=1)
    batches = tensor_batches(sampler, 99, device)
    batch = next(batches)
    errors = (batch["reward"] * torch.ones(1, device=device, requires_grad=True)).bfloat16()
    assert sampler.update_priorities(batch["id"], errors) == 0
    batch = [next(batches) for _ in range(5)][-1]
    batches.close()
    assert torch.allclose(batch["weight"], 1 / batch["reward"])
    with pytest.raises(InvalidInputError, match="cannot use the device"):
        tensor_batches(sampler, 1, "gpu")
