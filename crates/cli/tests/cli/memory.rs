//! Whichever allocation is the first that doesn't fit, the command ends with E0109.

use crate::support::Sandbox;

#[test]
fn running_out_of_memory_is_an_error() {
    let sandbox = Sandbox::new();
    let kernel = |name: &str, params: &str, body: &str| {
        sandbox.write(name, format!("kernel k({params}) {{\n{body}\n}}\n"));
    };
    kernel("wide.smalti", "out y: u8[100000000]", "store %y[0], 1");
    kernel("zeroed.smalti", "zeroed y: u8[250000000]", "store %y[0], 1");
    kernel("window.smalti", "zeroed y: u8[1000000, 128]", "%w = window %y[0:32]\nstore %w, 1");
    let junk = "%s = smem u8[4]\n%junk = load %s[0]\nstore %y[49999999], %junk";
    kernel("junk.smalti", "zeroed y: u8[50000000]", junk);
    let tiles: String = (0..16).map(|at| format!("%t{at} = splat %n [2048, 2048]\n")).collect();
    kernel("tiles.smalti", "in x: i32", &format!("%n = load %x\n{tiles}"));
    let header = "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 500000000), }";
    let npy = format!("printf '\\x93NUMPY\\1\\0\\x76\\0%-118s' \"{header}\" > big.npy");
    sandbox.shell(&format!("{npy}; truncate -s 500000128 big.npy")).expect(0, &[]);

    for (words, what) in [
        ("run wide.smalti", "the evaluator"),
        ("run window.smalti --target tpu_v5e", "the evaluator's checks"),
        ("run junk.smalti", "undefined values"),
        ("run zeroed.smalti --schedules 2", "a copy of `y`"),
        ("run tiles.smalti --device eval", "the evaluator's next step"),
        ("run transpose --in x=big.npy", "the data of `big.npy`"),
        ("run gather --in x=u8:4 --in indices=i32:60000000", "an array"),
        ("run matmul --in a=f16:256x0 --in b=f16:0x32768", "the reference of `c`"),
    ] {
        // Each thread's stack and arena count against the limit, so the host's cores mustn't.
        let script = format!("ulimit -v 500000 -c 0; RAYON_NUM_THREADS=1 smalti {words}");
        sandbox.shell(&script).expect(2, &["error[E0109]: not enough memory for", what]);
    }
}

#[test]
fn threads_that_cannot_start_are_done_without() {
    Sandbox::new()
        .shell("ulimit -v 500000; RUST_MIN_STACK=1000000000 smalti run softmax")
        .expect(0, &["matches the reference"]);
}
