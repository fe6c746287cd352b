use crate::kernel::{assert_says, kernel};
use smalti_diag::{Code, Source, codes::*};
use smalti_launch::Param;
use smalti_sim::Module;

#[track_caller]
fn refused(body: &str, code: Code, text: &str) {
    let error = kernel(32, body).module().expect_err(body);
    assert_eq!(error.code(), code, "{error}");
    assert_says(&error.diagnostics()[0], &[text, "test.ptx:"]);
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    refused(
        "tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%rd0, {%r4}];",
        UNSUPPORTED_PTX,
        "`tex.1d.v4.s32.s32`",
    );
    refused("add.strange.u32 %r0, 1, 2;", UNSUPPORTED_PTX, "`.strange`");
    refused("ld.mmio.relaxed.sys.global.u32 %r0, [%x];", UNSUPPORTED_PTX, "`.mmio`");
    refused("call.uni elsewhere;", UNSUPPORTED_PTX, "`elsewhere`");
    let recursive = kernel(1, "call.uni again;").after(".func again() { call.uni again; }");
    assert_says(&recursive.fails(UNSUPPORTED_PTX), &["recursion"]);
}

#[test]
fn invalid_ptx_is_refused() {
    refused("add.u32 %r0, %r1 %r2;", PTX_SYNTAX, "expected `;`");
    refused("add.u32 %r0, %r16, 1;", INVALID_PTX, "`%r16`");
    refused("add.u32 %r0, %rd0, 1;", INVALID_PTX, "is a .b64");
    refused("add.u32 %r0, 1;", INVALID_PTX, "more operands");
    refused("add.u32 %r0, 1, 2, 3;", INVALID_PTX, "more operands");
    refused("bra nowhere;", INVALID_PTX, "`nowhere`");
    refused("cvt.f16.f32 %h0, %r0;", INVALID_PTX, "rounding");
    refused("ld.global.u32 %r0, [tile];", INVALID_PTX, "`tile`");
}

#[test]
fn an_instruction_needs_its_target() {
    let cases = [
        ("wgmma.fence.sync.aligned;", "sm_90a", "sm_100a"),
        ("wgmma.fence.sync.aligned;", "sm_90a", "sm_90"),
        ("tcgen05.fence::after_thread_sync;", "sm_100a", "sm_120a"),
        ("elect.sync _|%p0, -1;", "sm_90", "sm_89"),
        ("fence.proxy.async;", "sm_90", "sm_80"),
        ("mbarrier.arrive.shared.b64 _, [bars], 2;", "sm_90", "sm_80"),
        ("mbarrier.arrive.expect_tx.shared.b64 _, [bars], 2;", "sm_90", "sm_86"),
        ("mbarrier.try_wait.parity.shared.b64 %p0, [bars], 0;", "sm_90", "sm_80"),
        ("cp.async.bulk.commit_group;", "sm_90", "sm_80"),
        ("stmatrix.sync.aligned.m8n8.x1.shared.b16 [tile], {%r0};", "sm_90", "sm_80"),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;", "sm_89", "sm_86"),
        ("add.bf16 %h0, %h1, %h2;", "sm_90", "sm_80"),
        ("mov.u32 %r0, %cluster_ctarank;", "sm_90", "sm_80"),
    ];
    for (body, has, lacks) in cases {
        kernel(32, body).on(has).module().unwrap();
        assert_says(&kernel(32, body).on(lacks).fails(PTX_TARGET_LACKS_INSTRUCTION), &[lacks, has]);
    }
}

#[test]
fn limits_are_refused() {
    refused(&"{".repeat(100_000), SIMULATOR_LIMIT, "nest");
    refused(&format!("mov.u32 %r0, {}1;", "-".repeat(100_000)), SIMULATOR_LIMIT, "nest");
    refused(".local .b8 big[70000];", SIMULATOR_LIMIT, "local memory");
    refused(".local .b8 big[4000000000][4000000000];", SIMULATOR_LIMIT, "`big`");
    refused(".shared .b8 big[300000];", BLOCK_DOES_NOT_FIT, "sm_90a has 232448");
    let uses: String =
        (0..40_000).map(|index| format!("st.global.u32 [%y], %many{index};\n")).collect();
    refused(&format!(".reg .b32 %many<4000000000>;\n{uses}"), SIMULATOR_LIMIT, "registers");
    let huge = Source::new("huge.ptx", " ".repeat(smalti_sim::limits::PTX_BYTES + 1));
    assert_eq!(Module::parse(&huge).unwrap_err().code(), SIMULATOR_LIMIT);
}

#[test]
fn calls_that_double_at_each_level_are_refused() {
    let calls = |level| format!(".func f{level}() {{ call f{0}; call f{0}; }}\n", level + 1);
    let functions: String = (0..40).map(calls).collect();
    let text = format!(
        ".version 8.0 .target sm_80 {functions} .func f40() {{ }} .entry k() {{ call f0; }}"
    );
    assert_eq!(Module::parse(&Source::new("calls.ptx", text)).unwrap_err().code(), SIMULATOR_LIMIT);
}

#[test]
fn a_launch_must_fit_its_kernel() {
    let changed = |change: fn(&mut smalti_launch::Launch)| {
        let mut kernel = kernel(32, "").on("sm_86").with_bounds(".reqntid 32");
        change(&mut kernel.launch);
        kernel
    };
    assert_says(&changed(|it| it.entry = "tset".into()).fails(NO_SUCH_ENTRY), &["`test`"]);
    assert_says(
        &changed(|it| it.params[1] = Param::I32(1)).fails(PARAMETER_MISMATCH),
        &["parameter 1, `y`", "an i32"],
    );
    assert_says(
        &changed(|it| it.params.truncate(2)).fails(PARAMETER_MISMATCH),
        &["parameter 2, `map`"],
    );
    assert_says(
        &changed(|it| it.params.push(Param::Null)).fails(PARAMETER_MISMATCH),
        &["parameter 3"],
    );
    assert_says(&changed(|it| it.buffers[1].shape[0] = 33).fails(PARAMETER_MISMATCH), &["`y`"]);
    assert_says(&changed(|it| it.block[0] = 64).fails(LAUNCH_SHAPE_MISMATCH), &[".reqntid"]);
    assert_says(
        &changed(|it| it.dynamic_shared_bytes = 99 << 10).fails(BLOCK_DOES_NOT_FIT),
        &["sm_86 has 101376"],
    );
    changed(|_| {}).cluster(2).fails(LAUNCH_SHAPE_MISMATCH);
    changed(|it| it.grid = [1 << 30, 1000, 1]).fails(SIMULATOR_LIMIT);
}

#[test]
fn a_module_describes_its_kernels() {
    let module = kernel(32, "").with_bounds(".maxntid 64, 2 .maxnreg 40").module().unwrap();
    let [entry] = module.entries() else { panic!("{module:?}") };
    assert_eq!((module.target(), module.version()), ("sm_90a", (8, 8)));
    assert_eq!(
        (entry.maxntid, entry.maxnreg, entry.static_shared_bytes),
        (Some([64, 2, 1]), Some(40), 4112)
    );
    let params: Vec<_> =
        entry.params.iter().map(|it| (it.name.as_str(), it.size, it.align)).collect();
    assert_eq!(params, [("x", 8, 8), ("y", 8, 8), ("map", 128, 64)]);
}

#[test]
fn the_manuals_special_registers_are_never_called_invalid() {
    for name in ["%envreg31", "%pm7", "%reserved_smem_offset_0", "%aggr_smem_size", "%tid.w"] {
        refused(&format!("mov.u32 %r0, {name};"), UNSUPPORTED_PTX, &format!("`{name}`"));
    }
    for name in ["%gridid", "%pm0_64", "%current_graph_exec"] {
        refused(&format!("mov.u64 %rd0, {name};"), UNSUPPORTED_PTX, &format!("`{name}`"));
    }
    refused("mov.u32 %r0, %envreg32;", INVALID_PTX, "`%envreg32`");
    refused("mov.u64 %rd0, test;", UNSUPPORTED_PTX, "the address of `test`");
}

#[test]
fn a_refusal_concerns_only_the_kernels_that_use_its_cause() {
    let others = ".shared .u32 word; .global .u64 pointers[1] = {generic(word)};
        .const .u64 plain = nothing;
        .global .texref image;
        .func (.reg .b32 out) sampling() { { .local .samplerref sampler; } }
        .entry stack() { .reg .b64 %r; stacksave.u64 %r; }
        .entry wrong() { bra nowhere; }
        .entry vectors() { .reg .v8 .b32 %v; }
        .entry caller() { .reg .b32 %r; call (%r), sampling; }
        .entry pointer() { .reg .b64 %r; ld.global.u64 %r, [pointers]; }
        .entry constant() { .reg .b64 %r; ld.const.u64 %r, [plain]; }";
    let good = || kernel(1, "st.global.u32 [%y], 7;").after(others);
    assert_eq!(good().result()[0], 7);
    let module = good().module().unwrap();
    assert_eq!((module.entries().len(), module.entry("test").unwrap().params.len()), (1, 3));
    let refusals = [
        ("stack", UNSUPPORTED_PTX, "`stacksave"),
        ("wrong", INVALID_PTX, "`nowhere`"),
        ("vectors", UNSUPPORTED_PTX, "`.v8`"),
        ("caller", UNSUPPORTED_PTX, "`.samplerref`"),
        ("pointer", UNSUPPORTED_PTX, "`pointers`"),
        ("constant", UNSUPPORTED_PTX, "`plain`"),
        ("stakc", NO_SUCH_ENTRY, "`stack`"),
    ];
    for (name, code, text) in refusals {
        let mut other = good();
        other.launch.entry = name.into();
        assert_says(&other.fails(code), &[text]);
    }
}
