"""`smalti.torch.call` on CPU tensors, eagerly and under `torch.compile`."""

import pytest
import torch
from torch.testing import assert_close
from torch_kernels import ACCUMULATE, NEGATE, SQUARE, whole

import smalti
import smalti.torch
from smalti import _native
from smalti.torch import _call, _shapes
from smalti.torch import call as run

CALL = torch.ops.smalti.call.default
BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(smalti.torch._gradients, "registered", {})
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def request(name, **settings):
    return _call._request(_call._name(name), {}, settings, "")


def test_a_library_kernel_a_file_and_a_kernel_give_tensors(tmp_path):
    x, file = torch.randn(4, 64), tmp_path / "kernel.smalti"
    assert_close(run("softmax", x), x.softmax(-1))
    assert_close(run("softmax", x, target="tpu_v5e"), x.softmax(-1))
    assert torch.equal(run(NEGATE, x), -x)
    file.write_text(str(NEGATE))
    assert torch.equal(run(file, x), -x)
    file.write_text(str(SQUARE))
    assert torch.equal(run(str(file), x), x * x)


def test_inputs_stay_as_they_are():
    x, total = torch.arange(256, dtype=torch.int32), torch.ones(256, dtype=torch.int32)
    new_total, count = run(ACCUMULATE, x, total)
    assert torch.equal(new_total, x + 1) and torch.equal(count, x) and (total == 1).all()


def test_a_kernel_may_have_no_inputs():
    kernel = smalti.Kernel.parse(
        "kernel count(out y: i32[256]) {\n%v = iota [256] axis 0\nstore %y, %v\n}"
    )
    for function in (lambda: run(kernel), compiled(lambda: run(kernel))):
        assert function().tolist() == list(range(256))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.int64, BF16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_types_and_views(dtype):
    x = torch.randint(0, 2 if dtype == torch.bool else 9, (6, 40)).to(dtype)
    for view in (x, x.T, x[1:, 3::2], x[:1].expand(5, 40), x[:, 7:8], x[2:3, 5:6]):
        found = run("transpose", view)
        assert found.dtype == dtype and found.is_contiguous()
        assert torch.equal(found.float(), view.float().T)


def test_narrow_elements_are_packed_along_the_last_axis():
    kernel = smalti.Kernel.parse("""
    kernel widen(in x: i4[8, 64], out y: i32[8, 64]) {
      %v = load %x
      %w = cast %v to i32
      store %y, %w
    }
    """)
    assert run(kernel, torch.full((8, 32), 0xE1, dtype=torch.uint8))[0, :2].tolist() == [1, -2]
    x = torch.tensor([[0x21], [0x43]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert run("transpose", x).view(torch.uint8).tolist() == [[0x31], [0x42]]


def test_eight_bit_floats_multiply():
    a, b = whole(32, 64, dtype=torch.float8_e4m3fn), whole(48, 64, dtype=torch.float8_e4m3fn)
    found = run("scaled_matmul", a, b, torch.full([32], 2.0), torch.ones(48))
    assert torch.equal(found, (2 * a.float() @ b.float().T).to(BF16))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_matmuls_gradient(batch, transpose_a, transpose_b):
    a, b, dc = whole(*batch, 24, 40), whole(*batch, 40, 56), whole(*batch, 24, 56)
    given = [
        it.mT.contiguous() if turn else it for it, turn in [(a, transpose_a), (b, transpose_b)]
    ]
    given = [it.clone().requires_grad_() for it in given]
    c = run("matmul", *given, transpose_a=transpose_a, transpose_b=transpose_b)
    assert torch.equal(c, a @ b)
    da, db = torch.autograd.grad(c.mul_(2), given, dc)  # Its output isn't saved, so it may change.
    assert torch.equal(da.mT if transpose_a else da, 2 * dc @ b.mT)
    assert torch.equal(db.mT if transpose_b else db, 2 * a.mT @ dc)


@pytest.mark.parametrize(
    ("name", "settings", "reference"),
    [
        ("softmax", {}, lambda x: x.softmax(-1)),
        ("rmsnorm", {}, lambda x, w: torch.rms_norm(x, [48], w, 1e-6)),
        ("rmsnorm", {"eps": 0.5}, lambda x, w: torch.rms_norm(x, [48], w, 0.5)),
    ],
)
def test_first_and_second_gradients_of_rows(name, settings, reference):
    # The rows are so small that a wrong `eps` would show.
    inputs = [torch.randn(2, 3, 48) * (1 if name == "softmax" else 1e-3), torch.randn(48)]
    inputs = [it.requires_grad_() for it in inputs[: 1 if name == "softmax" else 2]]
    dy = torch.randn(2, 3, 48)

    def gradients(y):
        first = torch.autograd.grad(y, inputs, dy, create_graph=True)
        return *first, *torch.autograd.grad(first[0].square().sum(), inputs)

    found, wanted = gradients(run(name, *inputs, **settings)), gradients(reference(*inputs))
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize("wrap", [lambda it: it, compiled])
def test_a_users_gradient_and_the_lack_of_one(wrap):
    x, square = torch.randn(4, 64, requires_grad=True), wrap(lambda x: run(SQUARE, x))
    y = square(x)
    with pytest.raises(smalti.UsageError, match="(?s)`square`, which has no gradient.*register_"):
        y.sum().backward()
    smalti.torch.register_gradient(SQUARE, lambda inputs, outputs, dy: 2 * inputs[0] * dy)
    assert torch.equal(*torch.autograd.grad(square(x).sum(), x), 2 * x)
    smalti.torch.register_gradient(SQUARE, lambda inputs, outputs, dy: run(NEGATE, outputs[0]))
    assert torch.equal(*torch.autograd.grad(square(x).sum(), x), -x * x)


def test_a_gradient_gets_the_settings_and_is_checked():
    x = torch.randn(2, 3, 4, requires_grad=True)
    back = lambda inputs, outputs, dy, perm: run("transpose", dy, perm=[perm.index(0), 0, 1])
    smalti.torch.register_gradient("transpose", back)
    y = run("transpose", x, perm=(1, 2, 0))
    assert torch.equal(*torch.autograd.grad(y, x, y), x)
    smalti.torch.register_gradient("transpose", lambda inputs, outputs, dy: (dy, dy))
    with pytest.raises(smalti.UsageError, match="has 1 inputs, but its gradient gave 2"):
        run("transpose", x).sum().backward()


def test_a_compiled_graph_is_keyed_by_the_users_gradient():
    before = request("softmax")
    smalti.torch.register_gradient("softmax", lambda *_: None)
    first = request("softmax")
    smalti.torch.register_gradient("softmax", lambda *_: None)
    assert len({before, first, request("softmax")}) == 3


def test_forward_mode_is_refused():
    x = torch.randn(4, 64)
    with pytest.raises(smalti.UsageError, match="forward mode"):
        torch.func.jvp(lambda x: run("softmax", x), (x,), (x,))


def test_vmap_runs_each_element():
    a, b = whole(16, 3, 32), whole(32, 24)
    found = torch.vmap(lambda a: run("matmul", a, b), in_dims=1)(a)
    assert torch.equal(found, a.transpose(0, 1) @ b)


@pytest.mark.parametrize("case", ["matmul", "rmsnorm", "accumulate"])
def test_opcheck(case):
    x, w = whole(24, 40).requires_grad_(), whole(56, 40).requires_grad_()
    arguments = {
        "matmul": lambda: (request("matmul"), [x, w.detach().T.requires_grad_()]),
        "rmsnorm": lambda: (request("rmsnorm"), [x, w[0].detach().requires_grad_()]),
        "accumulate": lambda: (request(ACCUMULATE), [whole(256, dtype=torch.int32) for _ in "xy"]),
    }[case]()
    assert set(torch.library.opcheck(CALL, arguments).values()) == {"SUCCESS"}


class Layer(torch.nn.Module):
    def __init__(self, file):
        super().__init__()
        self.weight, self.gain = (torch.nn.Parameter(it) for it in (whole(64, 32), whole(32)))
        self.eps, self.file, self.kernel = 0.25, file, NEGATE

    def forward(self, x):
        x = run("rmsnorm", x, self.gain, eps=self.eps)
        y = run("softmax", run("matmul", x, self.weight.T).float(), allow=[])
        return y, run(self.kernel, run(self.file, y.detach()))


def test_a_model_compiles_into_one_graph(tmp_path):
    (file := tmp_path / "square.smalti").write_text(str(SQUARE))
    layer, x, dy = Layer(file), whole(4, 32), torch.randn(4, 64)
    graph = compiled(layer)

    def results(model):
        y, z = model(x)
        return y, z, *torch.autograd.grad(y, [*layer.parameters()], dy)

    assert_close(results(graph), results(layer), rtol=0, atol=0)
    layer.kernel = SQUARE
    assert_close(results(graph), results(layer), rtol=0, atol=0)
    layer.eps = 8.0
    assert_close(results(graph), results(layer), rtol=0, atol=0)


def test_one_graph_serves_every_size():
    def layer(x, w, eps, perm):
        y = run("rmsnorm", run("matmul", x, w, transpose_b=True), w[:, 0], eps=eps)
        return run("transpose", y, perm=perm)

    graph, w = compiled(layer, dynamic=True), whole(24, 32)
    for rows in (5, 6, 70):
        x = whole(rows, 32)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            assert torch.equal(graph(x, w, 0.5, (1, 0)), layer(x, w, 0.5, (1, 0)))
    assert torch.equal(graph(x, w, 9.0, (0, 1)), layer(x, w, 9.0, (0, 1)))


def test_the_rules_for_shapes_are_the_librarys():
    def meta(*shape, dtype=BF16):
        return torch.empty(shape, dtype=dtype, device="meta")

    f8, scales = torch.float8_e4m3fn, [meta(2, it, dtype=torch.float32) for it in (8, 24)]
    cases = [
        ("matmul", [meta(2, 16, 8), meta(2, 16, 24)], {"transpose_a": True}),
        ("matmul", [meta(8, 16), meta(24, 16)], {"transpose_b": "true"}),
        ("scaled_matmul", [meta(2, 8, 32, dtype=f8), meta(2, 24, 32, dtype=f8), *scales], {}),
        ("attention", [meta(1, 4, 8, 64), *2 * [meta(1, 2, 24, 64)]], {}),
        ("softmax", [meta(3, 5)], {}),
        ("rmsnorm", [meta(3, 5), meta(5)], {}),
        ("transpose", [meta(2, 3, 4)], {}),
        ("transpose", [meta(2, 3, 4)], {"perm": (-1, 0, 1)}),
        ("gather", [meta(7, 3, 1), meta(1, 1, 5, dtype=torch.int32)], {}),
        ("gather", [meta(7, 3), meta(1, 9, dtype=torch.int32)], {"axis": -1}),
    ]
    assert {name for name, _, _ in cases} == set(_native.LIBRARY)
    for name, inputs, settings in cases:
        built = run(name, *inputs, **settings)
        ruled = _shapes._by_rule(_call.Request(name, {}, settings), inputs)
        assert ruled == (built.dtype, built.shape), name


def test_faults_and_the_simulators_options():
    racy = smalti.Kernel.parse(
        "kernel racy(in x: f32[256], out y: f32[256]) grid [2] {\n"
        "%v = load %x\n%i = block_index 0\n%f = cast %i to f32\n%s = splat %f [256]\n"
        "%w = add %v, %s\nstore %y, %w\n}"
    )
    with pytest.raises(smalti.Fault, match=r"(?s)E0701.*store %y, %w"):
        run(racy, torch.ones(256))
    assert run(racy, torch.ones(256), checks=False).shape == (256,)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("sofmax", torch.ones(4)), {}, "softmax"),
        (("missing.smalti", torch.ones(4)), {}, "E0101"),
        (("softmax", [1.0]), {}, "input 0 is a `list`"),
        (("softmax", torch.ones(4, dtype=torch.complex64)), {}, "tensor of torch.complex64"),
        (("softmax", torch.eye(4).to_sparse()), {}, "to_dense"),
        (("softmax", torch.ones(4)), {"numerics": "exact"}, "no numerics `exact`"),
        (("rmsnorm", torch.ones(4), torch.ones(4, device="meta")), {}, "both `cpu` and `meta`"),
        (("matmul", whole(8, 16), whole(8, 24).T), {}, r"\[24, 8\]"),
        (("matmul", *torch.ones(2, 8, 8)), {}, r"\.to\(torch.float16\)"),
        ((NEGATE,), {}, "takes 1 inputs, but got 0"),
        ((NEGATE, torch.ones(4, 64).half()), {}, r"\.to\(torch.float32\)"),
        ((NEGATE, torch.ones(4, 64)), {"eps": 1}, "has no setting `eps`"),
    ],
)
def test_mistakes_are_explained(arguments, keywords, message):
    with pytest.raises(smalti.UsageError, match=message):
        run(*arguments, **keywords)


def test_an_empty_batch_keeps_its_shape():
    softmax = torch.vmap(lambda row: smalti.torch.call("softmax", row))
    assert softmax(torch.zeros(0, 4)).shape == (0, 4)
