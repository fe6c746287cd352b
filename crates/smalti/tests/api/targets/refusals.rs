//! What a target lacks is an error if it has no fallback, or if fallbacks are forbidden.

use crate::checked::{assert_refusal, assert_refused, parse};
use smalti::Target::{self, *};
use smalti::{CompileOptions, Feature};

fn kernel(settings: &str, body: &str) -> String {
    format!(
        "kernel k(inout x: f16[64, 64], inout y: f32[64, 64], out z: f8e4m3[64, 64]) grid [2] {settings} {{
           %s = smem f16[64, 64]
           %bar = barrier
           %rank = block_index 0
           {body}
         }}"
    )
}

/// The operation, the kernel's settings and body, the targets that lack it, and the first that has it.
const FALLBACKS: [(&str, &str, &str, &[Target], Target); 13] = [
    ("copy_async", "", "copy_async %x, %s, %bar // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("copy_out", "", "copy_out %s, %x // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("copy_out", "", "copy_out %s, %x reduce add // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("prefetch", "", "prefetch %x // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("arrive_expect_tx", "", "arrive_expect_tx %bar, %rank // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("complete_tx", "", "complete_tx %bar, %rank // here", &[Sm80, Sm86, Sm89], Sm90a),
    ("set_registers", "", "set_registers 40 // here", &[Sm80, Sm86, Sm89], Sm90a),
    (
        "mma",
        "",
        "%sum = accumulator f32[64, 64]
         mma %sum, %s, %s // here
         %tile = load %sum
         store %y, %tile",
        &[Sm80, Sm86, Sm89, Sm100a, Sm120a],
        Sm90a,
    ),
    (
        "dot",
        "",
        "%tile = load %x
         %product = dot %tile, %tile // here
         store %y, %product",
        &[Sm80, Sm86, Sm89, Sm100a, Sm120a],
        Sm90a,
    ),
    (
        "cast",
        "",
        "%tile = load %x
         %narrow = cast %tile to f8e4m3 // here
         store %z, %narrow",
        &[Sm80, Sm86],
        Sm89,
    ),
    (
        "try_cancel",
        "",
        "%answer = smem i32[4]
         try_cancel %answer, %bar // here",
        &[Sm80, Sm86, Sm89, Sm90a],
        Sm100a,
    ),
    (
        "copy_async",
        "cluster [2]",
        "copy_async %x, %s, %bar multicast [0] // here",
        &[Sm120a],
        Sm90a,
    ),
    (
        "copy_async",
        "cluster [2]",
        "copy_async %x, %s[0:32], %bar partition 0 across [0] // here",
        &[Sm90a, Sm120a],
        Sm100a,
    ),
];

#[test]
fn a_forbidden_fallback_names_the_operation_the_target_and_the_first_that_has_it() {
    for (operation, settings, body, lacking, first) in FALLBACKS {
        let text = kernel(settings, body);
        let kernel = parse(&text);
        for &target in
            Target::ALL.iter().filter(|it| settings.is_empty() || it.has(Feature::Clusters))
        {
            let mut options = CompileOptions::new(target);
            let allowed = kernel.compile_with(&options).unwrap_or_else(|error| panic!("{error}"));
            options.allow_fallback = false;
            let (strict, name) = (kernel.compile_with(&options), format!("`{operation}`"));
            if lacking.contains(&target) {
                let listed: Vec<_> = allowed.fallbacks().iter().map(|it| it.to_string()).collect();
                assert!(listed.len() == 1 && listed[0].contains(&name), "{target}: {listed:?}");
                let phrases = [&name, &format!(" {target} "), &format!("compile for {first}")];
                assert_refusal(&strict.unwrap_err(), &text, "E0406", &phrases.map(String::as_str));
            } else {
                assert_eq!(strict.unwrap_or_else(|error| panic!("{error}")).ptx(), allowed.ptx());
            }
        }
    }
}

#[test]
fn clusters_are_refused_before_hopper() {
    let text = "kernel k() grid [4, 2] cluster [2, 2] { // here\n}";
    for target in [Sm80, Sm86, Sm89] {
        let lacks = format!("{target} has no clusters");
        let phrases = ["clusters of 4 blocks", &lacks, "use clusters of 1", "compile for sm_90a"];
        assert_refused(target, text, "E0409", &phrases);
    }
}

#[test]
fn tensor_memory_is_refused_on_all_but_one_target() {
    let text = "kernel k() {\n%t = tmem f32[128, 64] // here\nstore %t, 0.0\n}";
    for &target in Target::ALL.iter().filter(|&&it| it != Sm100a) {
        let lacks = format!("{target} has no tensor memory");
        let phrases =
            ["f32[128, 64]", &lacks, "`accumulator`", "64 registers", "compile for sm_100a"];
        assert_refused(target, text, "E0409", &phrases);
        let commit = "kernel k() {\n%bar = barrier\ncommit_mma %bar // here\nwait %bar\n}";
        assert_refused(target, commit, "E0409", &["`commit_mma`", &lacks, "compile for sm_100a"]);
    }
}

#[test]
fn each_target_has_its_own_shared_memory() {
    let stages = |count: usize| {
        format!("kernel k() {{\n%s = smem u8[{count}, 8, 128] // here\nstore %s[0], 0\n}}")
    };
    let sizes = [(Sm80, 163), (Sm86, 99), (Sm89, 99), (Sm90a, 227), (Sm100a, 227), (Sm120a, 99)];
    for (target, kib) in sizes {
        assert_eq!(parse(&stages(kib)).compile(target).unwrap().shared_bytes(), kib << 10);
        let phrases = [
            format!("needs {} bytes", (kib + 2) << 10),
            format!("{target} has {}", kib << 10),
            "free 2048 bytes".to_owned(),
            format!("{kib} of the {} stages", kib + 2),
        ];
        assert_refused(target, &stages(kib + 2), "E0401", &phrases.each_ref().map(String::as_str));
    }
    assert_refused(Sm86, &stages(120), "E0401", &["compile for sm_80"]);
    assert_refused(Sm80, &stages(200), "E0401", &["compile for sm_90a"]);
}

#[test]
fn a_copy_that_cp_async_cannot_do_says_why() {
    for (columns, copy, cause) in [
        (9, "%x[0:8, 0:8], %s", "the array's rows have 9 elements"),
        (16, "%x[0:8, 0:7], %s[:, 0:7]", "its rows have 7 elements"),
        (16, "%x[0:8, 1:9], %s", "its rows may start at any element"),
        (16, "%x[0:8, 0], %s[0]", "not neighbours in global memory"),
        (16, "%x[0:8, 0:6], %s[:, 1:7]", "unaligned in shared memory"),
        (16, "%x[0:8, 0:8], %s", "sm_80 has no TMA"),
    ] {
        let kernel = parse(&format!(
            "kernel k(in x: f16[9, {columns}]) {{
               %s = smem f16[8, 8]
               %bar = barrier
               copy_async {copy}, %bar
               wait %bar
             }}"
        ));
        let shown = format!("{:?}", kernel.compile(Sm80).unwrap().fallbacks());
        assert!(shown.contains(cause), "{copy}: {shown}");
    }
}
