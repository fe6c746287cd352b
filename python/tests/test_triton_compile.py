"""`torch.compile`, whose Triton kernels run on the simulator."""

import copy

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import smalti

pytestmark = pytest.mark.usefixtures("simulated_gpu")


@pytest.fixture
def launched():
    """The name of each kernel that runs."""
    names, hooks = [], triton.knobs.runtime.launch_enter_hook
    hooks.add(note := lambda about: names.append(about.get()["name"]))
    yield names
    hooks.remove(note)


class Transformer(torch.nn.Module):
    def __init__(self, words=50, width=32, heads=2):
        super().__init__()
        self.embed, self.heads = torch.nn.Embedding(words, width), heads
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.up = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, 2 * width)
        self.down, self.head = torch.nn.Linear(2 * width, width), torch.nn.Linear(width, words)

    def forward(self, tokens, targets):
        x, at = self.embed(tokens), torch.arange(tokens.shape[1], device="cuda")
        q, k, v = (
            self.qkv(self.norms[0](x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        scores = (q @ k.mT / 4).masked_fill(at > at[:, None], -torch.inf)
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)
        x = x + self.down(F.gelu(self.up(self.norms[1](x))))
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())


def train(model, forward, text):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.3, momentum=0.9), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(forward(text[:, :-1], text[:, 1:]))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach(), model.state_dict()


def test_a_transformer_trains_as_it_does_eagerly(launched):
    torch.manual_seed(0)
    model, text = Transformer().cuda(), torch.randint(50, (2, 17), device="cuda")
    twin = copy.deepcopy(model)
    expected = train(twin, twin, text)
    assert not launched
    losses, weights = train(model, torch.compile(model, fullgraph=True), text)
    torch.testing.assert_close((losses, weights), expected)
    assert losses[-1] < losses[0]
    assert any("layer_norm_backward" in name for name in launched)


@triton.jit
def increment(x, out):
    at = tl.arange(0, 32)
    tl.store(out + at, tl.load(x + at) + 1)


def test_a_graph_takes_the_path_for_cuda_and_checks_its_kernels(launched):
    @torch.compile(fullgraph=True, dynamic=False)
    def function(x):
        if not (x.is_cuda and x.device.type == "cuda"):
            return x
        out = torch.empty(x.shape, device=x.device)
        increment[(1,)](x, out)
        return 2 * out

    x = torch.arange(32.0)
    assert torch.equal(function(x.cuda()), 2 * (x.cuda() + 1))
    assert launched[0].startswith("increment") and len(launched) == 2
    assert function(x.cuda()).is_cuda
    with pytest.raises(smalti.Fault, match=r"element \[20\] of `x`"):
        function(x[:20].cuda())


def test_graph_breaks_queries_and_autocast(launched):
    @torch.compile
    def function(x):
        with torch.autocast("cuda", torch.bfloat16):
            y = (x @ x).relu() + torch.cuda.get_device_capability(x.device)[0]
        torch._dynamo.graph_break()
        return y + torch.tensor(y.tolist()[0][0] // 13, device="cuda")

    y = function(torch.ones(4, 4, device="cuda"))
    assert y.is_cuda and y.dtype == torch.bfloat16 and y[0].tolist() == [14] * 4
    assert launched
