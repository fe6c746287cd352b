//! NumPy writes the inputs, and judges the outputs.

use crate::support::Sandbox;

/// Within a step of the output's type, plus a little for summing in f32.
const JUDGE: &str = "
def judge(c, a, b, step):
    want = a.astype(np.float64) @ b.astype(np.float64)
    assert c.shape == want.shape
    np.testing.assert_allclose(c.astype(np.float64), want, rtol=step, atol=1e-3)
";

#[test]
fn matmul_matches_numpy() {
    for [m, n, k] in [[512, 512, 512], [1000, 520, 264], [100, 36, 50], [1, 1, 1]] {
        let sandbox = Sandbox::new();
        sandbox.python(&format!(
            "rng = np.random.default_rng({m})
np.save('a.npy', rng.standard_normal(({m}, {k})).astype(np.float16))
np.save('b.npy', rng.standard_normal(({k}, {n})).astype(np.float16))"
        ));
        sandbox
            .smalti("run matmul --in a=a.npy --in b=b.npy --out c=c.npy")
            .expect(0, &["wrote c.npy"]);
        sandbox.python(&format!(
            "{JUDGE}
c = np.load('c.npy')
assert c.dtype == np.float16
judge(c, np.load('a.npy'), np.load('b.npy'), 2**-10)"
        ));
    }
}

#[test]
fn hardware_numerics_add_a_block_of_products_at_once() {
    let sandbox = Sandbox::new();
    // 2¹⁴ + 2⁻¹⁰ is a tie in f32, so fused multiply-adds lose the small product.
    sandbox.python(
        "np.save('a.npy', np.array([[128, 2**-5, -128]], np.float16))
np.save('b.npy', np.array([[128], [2**-5], [128]], np.float16))",
    );
    let run = "run matmul --in a=a.npy --in b=b.npy";
    sandbox.smalti(&format!("{run} --out c=fma.npy")).expect(0, &[]);
    sandbox.smalti(&format!("{run} --out c=hardware.npy --numerics hardware")).expect(0, &[]);
    sandbox.python("assert np.load('fma.npy') == 0 and np.load('hardware.npy') == 2**-10");
}

#[test]
fn a_sum_that_tensor_cores_spoil_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "fp8.smalti",
        "smalti 1
kernel product(in a: f8e5m2[64, 256], in b: f8e5m2[256, 8], out c: f32[64, 8]) {
  %x = load %a
  %y = load %b
  %product = dot %x, %y
  store %c, %product
}",
    );
    // Beside 256, Hopper drops each of the other products.
    sandbox.python(
        "a, b = np.full((64, 256), 0.125), np.full((256, 8), 0.21875)
a[:, 0] = b[0] = 16
a[1:, 0] = 0
for name, array in [('a', a), ('b', b)]:
    np.save(name, array.astype(ml_dtypes.float8_e5m2))",
    );
    let run = "run fp8.smalti --in a=a.npy --in b=b.npy";
    sandbox.smalti(run).expect(0, &[]);
    let texts = ["E0001", "is 256.0 instead of", "tensor cores truncate"];
    sandbox.smalti(&format!("{run} --numerics hardware")).expect(1, &texts);
}

#[test]
fn arrays_load_as_people_save_them() {
    let sandbox = Sandbox::new();
    let data = "rng = np.random.default_rng(0)
a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(20, 24), (24, 16)])
wide_a, wide_b = a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16)
import safetensors.numpy as st
";
    sandbox.python(&format!(
        "{data}
np.save('b.npy', b)
np.save('fortran.npy', np.asfortranarray(a))
np.save('big.npy', a.astype('>f2'))
for version in 2, 3:
    with open(f'format{{version}}.npy', 'wb') as file:
        np.lib.format.write_array(file, a, version=(version, 0))
np.save('bf16.npy', wide_a)
st.save_file({{'a': wide_a, 'b': wide_b}}, 'both.safetensors')"
    ));
    for name in ["fortran", "big", "format2", "format3"] {
        sandbox
            .smalti(&format!("run matmul --in a={name}.npy --in b=b.npy --out c={name}.out.npy"))
            .expect(0, &[]);
    }
    sandbox
        .smalti("run matmul --in a=bf16.npy --in b=both.safetensors --out c=wide.npy")
        .expect(0, &["bf16"]);
    sandbox
        .smalti(
            "run matmul --in a=both.safetensors --in b=both.safetensors --out c=wide.safetensors",
        )
        .expect(0, &[]);
    sandbox.python(&format!(
        "{data}{JUDGE}
for name in 'fortran', 'big', 'format2', 'format3':
    judge(np.load(f'{{name}}.out.npy'), a, b, 2**-10)
judge(np.load('wide.npy').view(ml_dtypes.bfloat16), wide_a, wide_b, 2**-7)
[c] = st.load_file('wide.safetensors').values()
judge(c, wide_a, wide_b, 2**-7)"
    ));
}

#[test]
fn the_advice_for_float64_works() {
    let sandbox = Sandbox::new();
    sandbox.python("np.save('a.npy', np.ones((8, 8)))");
    let advice = "np.save(\"a.npy\", a.astype(np.float16))";
    sandbox.smalti("run matmul --in a=a.npy").expect(2, &["`a` is f64", advice]);
    sandbox.python(&format!("a = np.load('a.npy')\n{advice}"));
    sandbox.smalti("run matmul --in a=a.npy").expect(0, &["c: f16[8, 512]"]);
}

#[test]
fn an_array_on_standard_output_is_all_that_is_there() {
    let command = [
        env!("CARGO_BIN_EXE_smalti"),
        "run",
        "softmax",
        "--in",
        "x=f32:1x1",
        "--out",
        "y=/dev/stdout",
    ];
    Sandbox::new().python(&format!(
        "import io, subprocess
assert np.load(io.BytesIO(subprocess.check_output({command:?}))).tolist() == [[1.0]]"
    ));
}

#[test]
fn softmax_and_rmsnorm_match_numpy() {
    let sandbox = Sandbox::new();
    let data = "rng = np.random.default_rng(0)
xs = [(8 * rng.standard_normal(shape)).astype(np.float32) for shape in [(64, 512), (3, 5, 77), (2, 9001), (1,)]]
ws = [rng.standard_normal(x.shape[-1]).astype(np.float32) for x in xs]
";
    sandbox.python(&format!(
        "{data}
for i, (x, w) in enumerate(zip(xs, ws)):
    np.save(f'x{{i}}.npy', x)
    np.save(f'w{{i}}.npy', w)"
    ));
    for i in 0..4 {
        sandbox
            .smalti(&format!("run softmax --in x=x{i}.npy --out y=soft{i}.npy --pedantic"))
            .expect(0, &[]);
        sandbox
            .smalti(&format!(
                "run rmsnorm --in x=x{i}.npy --in w=w{i}.npy --set eps=0.25 --out y=rms{i}.npy"
            ))
            .expect(0, &[]);
    }
    sandbox.python(&format!("{data}
for i, (x, w) in enumerate(zip(xs, ws)):
    x = x.astype(np.float64)
    powers = np.exp(x - x.max(-1, keepdims=True))
    np.testing.assert_allclose(np.load(f'soft{{i}}.npy'), powers / powers.sum(-1, keepdims=True), rtol=2e-5, atol=1e-30)
    np.testing.assert_allclose(np.load(f'rms{{i}}.npy'), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * w, rtol=2e-6)"));
}

#[test]
fn attention_matches_numpy() {
    let cases = [64, 128, 256].map(|size| [(size, false), (size, true)]);
    for (case, (size, causal)) in cases.into_iter().flatten().enumerate() {
        for (length, target) in
            [(384, "sm_90a"), (301, "sm_90a"), ([1, 130, 201][case % 3], "sm_86")]
        {
            let sandbox = Sandbox::new();
            let data = format!("rng = np.random.default_rng(0)
q, k, v = (rng.standard_normal((1 + ({length} < 300), heads, {length}, {size})).astype(np.float16) for heads in (4, 2, 2))
");
            sandbox.python(&format!(
                "{data}for name, array in zip('qkv', (q, k, v)): np.save(name, array)"
            ));
            sandbox.smalti(&format!("run attention --in q=q.npy --in k=k.npy --in v=v.npy --set causal={causal} --target {target} --out o=o.npy")).expect(0, &[]);
            sandbox.python(&format!("{data}
k, v = (np.repeat(array, 2, axis=1).astype(np.float64) for array in (k, v))
scores = q @ k.swapaxes(2, 3) / np.sqrt({size})
if '{causal}' == 'true':
    scores = np.where(np.tri({length}, dtype=bool), scores, -np.inf)
weights = np.exp(scores - scores.max(-1, keepdims=True))
np.testing.assert_allclose(np.load('o.npy'), weights / weights.sum(-1, keepdims=True) @ v, rtol=1e-3, atol=1e-3)"));
        }
    }
}

#[test]
fn attentions_reference_copes_with_numbers_that_are_not_finite() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 200, 16)).astype(np.float16)
k[..., 20, 3], v[..., 150, 5] = np.inf, np.nan
np.save('k', k), np.save('v', v)",
    );
    for causal in [false, true] {
        sandbox
            .smalti(&format!("run attention --in k=k.npy --in v=v.npy --set causal={causal}"))
            .expect(0, &["matches"]);
    }
}

/// Of random bits, so that NaNs and the whole of an `i64` must survive.
const BITS: &str = "rng = np.random.default_rng(0)
def bits(shape, dtype):
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)
def judge(file, want):
    got = np.load(file)
    assert (got.shape, got.itemsize) == (want.shape, want.itemsize), file
    assert got.tobytes() == want.tobytes(), file
";

#[test]
fn gather_matches_numpy() {
    let cases = [
        ("(256, 128), np.float32", "(64, 128)", 0),
        ("(5, 37, 101), np.float16", "(5, 37, 203)", -1),
        ("(999, 72), ml_dtypes.bfloat16", "(45, 1)", 0),
        ("(1, 7, 50, 3), np.int64", "(4, 1, 21, 3)", -2),
        ("(3001,), np.uint8", "(1025,)", 0),
    ];
    let data = |(i, (x, shape, axis)): (usize, &(&str, &str, i32))| {
        format!(
            "x = bits({x}); n = x.shape[{axis}]; i, axis = {i}, {axis}
indices = rng.integers(-n, n, {shape}, np.int32)
"
        )
    };
    let each = |then: &str| -> String {
        cases.iter().enumerate().map(|case| format!("{}{then}\n", data(case))).collect()
    };
    let sandbox = Sandbox::new();
    sandbox.python(&format!("{BITS}{}", each("np.save(f'x{i}', x), np.save(f'i{i}', indices)")));
    for (i, (_, _, axis)) in cases.iter().enumerate() {
        let arrays = format!("--in x=x{i}.npy --in indices=i{i}.npy --out y=y{i}.npy");
        sandbox.smalti(&format!("run gather {arrays} --set axis={axis} --pedantic")).expect(0, &[]);
    }
    let judge = "judge(f'y{i}.npy', np.take_along_axis(x, indices, axis))";
    sandbox.python(&format!("{BITS}{}", each(judge)));
}

#[test]
fn gather_raises_as_numpy_does_unless_it_fills_or_clips() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "np.save('x', np.float32([[1, 2, 3]]))
np.save('i', np.int32([[2, 3, -3, -4, 2**31 - 1, -2**31]])), np.save('j', np.load('i.npy').repeat(2, 0))",
    );
    let devices = [("", "E0750"), ("--device eval", "E0511"), ("--target tpu_v5e", "E0511")];
    for (indices, rows) in [("i", 1), ("j", 2)] {
        for (device, code) in devices {
            let arrays = format!("--in x=x.npy --in indices={indices}.npy --out y=y.npy");
            let run = |flags: &str| {
                sandbox.smalti(&format!("run gather {arrays} --set axis=1 {device} {flags}"))
            };
            run("").expect(1, &[code, "out of range for axis 1 of `x`, whose size is 3"]);
            for (mode, want) in [("fill", [3, 0, 1, 0, 0, 0]), ("clip", [3, 3, 1, 1, 3, 1])] {
                run(&format!("--set mode={mode}")).expect(0, &[]);
                let y = smalti::Tensor::load(sandbox.path("y.npy")).unwrap();
                assert_eq!(y.to_f64(), want.map(f64::from).repeat(rows));
            }
        }
    }
}

#[test]
fn transpose_matches_numpy() {
    let cases = [
        ("(256, 128), np.float32", ""),
        ("(67, 5, 131), np.float16", "2,0,1"),
        ("(3, 2, 4, 1, 5, 2, 3, 7), np.int64", ""),
        ("(2, 33, 65, 3), np.uint8", "0,-2,1,-1"),
        ("(), ml_dtypes.bfloat16", ""),
    ];
    let each = |then: &str| -> String {
        let case = |(i, (x, order))| format!("x, i, order = bits({x}), {i}, [{order}]\n{then}\n");
        cases.into_iter().enumerate().map(case).collect()
    };
    let sandbox = Sandbox::new();
    sandbox.python(&format!("{BITS}{}", each("np.save(f'x{i}', x)")));
    for (i, (_, order)) in cases.iter().enumerate() {
        let setting = if order.is_empty() { String::new() } else { format!("--set perm={order}") };
        sandbox
            .smalti(&format!("run transpose --in x=x{i}.npy --out y=y{i}.npy {setting} --pedantic"))
            .expect(0, &[]);
    }
    sandbox.python(&format!("{BITS}{}", each("judge(f'y{i}.npy', x.transpose(order or None))")));
}
