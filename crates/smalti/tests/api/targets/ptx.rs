//! The text of each target's PTX.

use crate::checked::parse;
use crate::ptxas::{CURRENT, assemble_text};
use rayon::prelude::*;
use smalti::Target::{self, *};
use smalti::{Compiled, Feature};
use smalti_diag::Source;

const PLAIN: &str = "store %y, 1.0";
const COPY: &str = "copy_async %x, %s, %bar\nwait %bar";
const COUNTED: &str = "arrive_expect_tx %bar, 8192\ncopy_async_tx %x, %s, %bar\nwait %bar";
const REGISTERS: &str = "set_registers 40";
const CAST: &str = "%tile = load %y\n%narrow = cast %tile to f8e4m3\nstore %z, %narrow";
const TENSOR: &str = "%t = tmem f32[128, 8]\nstore %t, 1.0";
const CANCEL: &str = "%answer = smem i32[4]\ntry_cancel %answer, %bar\nwait %bar";

fn product(left: &str, right: &str) -> String {
    format!(
        "%tile = load %x
         %a = cast %tile to {left}
         %b = cast %tile to {right}
         %product = dot %a, %b
         %wide = cast %product to f32
         store %y, %wide"
    )
}

fn compile(body: &str, target: Target) -> Compiled {
    let text = format!(
        "kernel k(in x: f16[64, 64], inout y: f32[64, 64], out z: f8e4m3[64, 64]) {{
           %s = smem f16[64, 64]
           %bar = barrier
           {body}
         }}"
    );
    parse(&text).compile(target).unwrap_or_else(|error| panic!("{error}"))
}

fn simulate(compiled: &Compiled, ptx: String) -> smalti::Result<()> {
    let launch = smalti::internal::launch_of(compiled).unwrap();
    let zeros =
        |it: &smalti_launch::Buffer| vec![0; it.dtype.bytes() * it.shape.iter().product::<usize>()];
    let mut buffers: Vec<Vec<u8>> = launch.buffers.iter().map(zeros).collect();
    let mut buffers: Vec<_> = buffers.iter_mut().map(Vec::as_mut_slice).collect();
    let module = smalti_sim::Module::parse(&Source::new("kernel.ptx", ptx))?;
    smalti_sim::run(&module, launch, &mut buffers, &Default::default()).map(drop)
}

#[test]
fn the_simulator_refuses_what_the_target_line_lacks() {
    let (half, fp8) = (product("f16", "f16"), product("f8e4m3", "f8e5m2"));
    let cases = [
        (COPY, Sm80, "sm_75", "cp.async"),
        (COPY, Sm80, "sm_75", "mbarrier.init"),
        (&half, Sm80, "sm_75", "mma.sync"),
        (CAST, Sm89, "sm_86", "cvt.rn.satfinite.e4m3x2"),
        (&fp8, Sm89, "sm_86", "mma.sync"),
        (COPY, Sm90a, "sm_89", "cp.async.bulk.tensor"),
        (COPY, Sm90a, "sm_89", "mbarrier.try_wait"),
        (COUNTED, Sm90a, "sm_80", "mbarrier.arrive.expect_tx"),
        (REGISTERS, Sm90a, "sm_90", "setmaxnreg"),
        (&half, Sm90a, "sm_90", "wgmma"),
        (&half, Sm90a, "sm_100a", "wgmma"),
        (&half, Sm90a, "sm_120a", "wgmma"),
        (TENSOR, Sm100a, "sm_90a", "tcgen05"),
        (TENSOR, Sm100a, "sm_120a", "tcgen05"),
        (CANCEL, Sm100a, "sm_90a", "clusterlaunchcontrol"),
    ];
    for (body, target, older, opcode) in cases {
        let compiled = compile(body, target);
        simulate(&compiled, compiled.ptx().to_owned()).unwrap();
        let mut ptx =
            compiled.ptx().replace(&format!(".target {target}"), &format!(".target {older}"));
        // Another instruction may be refused first. Then it goes, until this one's turn comes.
        loop {
            let Err(error) = simulate(&compiled, ptx.clone()) else {
                panic!("{older} runs {opcode}")
            };
            assert_eq!(error.code().to_string(), "E0604", "{opcode} on {older}: {error}");
            let first = &error.diagnostics()[0];
            assert!(first.to_string().contains(older), "{error}");
            let mut lines: Vec<_> = ptx.lines().collect();
            if lines.remove(first.span().unwrap().line() as usize - 1).contains(opcode) {
                break;
            }
            ptx = lines.join("\n");
        }
    }
}

#[test]
fn only_barriers_that_count_bytes_pay_for_atomics() {
    let atomics = |body| {
        let is_atomic = |word: &&str| word.starts_with("atom.") || word.starts_with("red.");
        compile(body, Sm80).ptx().split_whitespace().filter(is_atomic).count()
    };
    assert_eq!(atomics(COPY), 0);
    assert!(compile(COPY, Sm80).ptx().contains("cp.async.cg"));
    assert!(atomics(COUNTED) > 0);
    let other = "%t = smem f16[64, 64]\n%own = barrier\ncopy_async %x, %t, %own\nwait %own";
    assert_eq!(atomics(&format!("{COUNTED}\n{other}")), atomics(COUNTED));
}

/// Each release of PTX, and so of the driver that a kernel needs.
const VERSIONS: [&str; 19] = [
    "6.5", "7.0", "7.1", "7.2", "7.3", "7.4", "7.5", "7.6", "7.7", "7.8", "8.0", "8.1", "8.2",
    "8.3", "8.4", "8.5", "8.6", "8.7", "8.8",
];

#[test]
fn the_version_is_the_lowest_that_ptxas_accepts() {
    let products = [product("f16", "f16"), product("f8e4m3", "f8e4m3"), product("i8", "u8")];
    let is_too_high = |(target, body): (Target, &str)| {
        let compiled = compile(body, target);
        let line = |version| format!(".version {version}\n");
        let own = VERSIONS.iter().position(|it| compiled.ptx().contains(&line(it))).unwrap();
        let with = |version| {
            assemble_text(
                CURRENT,
                &compiled.ptx().replace(&line(&VERSIONS[own]), &line(version)),
                target,
            )
        };
        with(&VERSIONS[own]).unwrap_or_else(|log| panic!("{target}:\n{body}\n{log}"));
        with(&VERSIONS[own - 1]).is_ok().then(|| format!("{} on {target}: {body}", VERSIONS[own]))
    };
    let cases = Target::ALL.iter().flat_map(|&target| {
        let bodies = [PLAIN, COPY, COUNTED, CAST, CANCEL]
            .into_iter()
            .chain(products.iter().map(String::as_str));
        bodies
            .chain(target.has(Feature::TensorMemory).then_some(TENSOR))
            .map(move |body| (target, body))
    });
    let too_high: Vec<_> =
        cases.collect::<Vec<_>>().into_par_iter().filter_map(is_too_high).collect();
    assert!(too_high.is_empty(), "a lower version would do:\n{}", too_high.join("\n"));
}
