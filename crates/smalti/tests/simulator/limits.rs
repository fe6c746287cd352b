//! The simulator's limits, and launch files that don't fit. Most of these inputs would take hours
//! or terabytes if they were not refused at the start.

use smalti::{DType, Error, Result};
use smalti_diag::{Source, codes};
use smalti_launch::{Buffer, LaunchFile};
use smalti_sim::{Module, Options, limits};

fn parse(outside: &str, params: &str, body: &str) -> Result<Module> {
    let header = ".version 8.0\n.target sm_90a\n.address_size 64";
    Module::parse(&Source::new(
        "k.ptx",
        format!("{header}\n{outside}\n.entry k({params}) {{\n{body}\n}}"),
    ))
}

fn launch_file(grid: &str, params: &str) -> LaunchFile {
    let text = format!(
        r#"{{"entry": "k", "grid": {grid}, "block": [32], "params": [{params}],
            "buffers": {{"x": {{"dtype": "f32", "shape": [4]}}}}}}"#
    );
    LaunchFile::parse(&Source::new("launch.json", text), "".as_ref()).unwrap()
}

fn run(module: &Module, file: &LaunchFile) -> Result<()> {
    smalti_sim::run(module, &file.launch, &mut [&mut [0; 16]], &Options::default()).map(drop)
}

#[track_caller]
fn assert_over_limit<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == codes::SIMULATOR_LIMIT && message(&error).contains(words), "{error}");
}

fn message(error: &Error) -> &str {
    error.diagnostics()[0].message()
}

#[test]
fn text_has_a_limit() {
    assert_over_limit(parse("", "", &" ".repeat(limits::PTX_BYTES)), "MiB of PTX");
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| "{".repeat(depth) + &"}".repeat(depth);
    parse("", "", &nested(limits::NESTING - 1)).unwrap();
    for depth in [limits::NESTING + 1, 1_000_000] {
        assert_over_limit(parse("", "", &nested(depth)), "deep");
        assert_over_limit(parse("", "", &format!("mov.b64 %d, {};", nested(depth))), "deep");
    }
}

#[test]
fn inlined_calls_have_a_limit() {
    let doubling =
        |level| format!(".func f{}() {{ call f{level}; call f{level}; ret; }}\n", level + 1);
    let functions = ".func f0() { ret; }\n".to_owned() + &(0..40).map(doubling).collect::<String>();
    assert_over_limit(parse(&functions, "", "call f40;"), "statements");
}

#[test]
fn registers_are_limited_by_use_and_not_by_declaration() {
    let live = |count: usize| {
        let writes = (0..count).map(|it| format!("mov.u32 %r{it}, %tid.x;\n"));
        let reads = (0..count).map(|it| format!("add.u32 %r0, %r0, %r{it};\n"));
        parse(
            "",
            "",
            &format!(".reg .b32 %r<2000000000>;\n{}", writes.chain(reads).collect::<String>()),
        )
    };
    live(1000).unwrap();
    assert_over_limit(live(limits::LIVE_REGISTERS + 1), "registers");
}

#[test]
fn variables_have_limits() {
    let global = |name, bytes| format!(".global .b8 {name}[{bytes}];");
    assert_over_limit(parse(&global("g", 4_000_000_000), "", ""), "`g`");
    let halves = ["g", "h"].map(|name| global(name, limits::VARIABLE_BYTES / 2 + 1));
    assert_over_limit(parse(&halves.concat(), "", ""), "`h`");
    let local = format!(".local .b8 l[{}]; st.local.u8 [l], 0;", limits::LOCAL_BYTES + 1);
    assert_over_limit(parse("", "", &local), "local memory");
    let param = format!(".param .b8 p[{}]", limits::PARAMETER_BYTES + 1);
    assert_over_limit(parse("", &param, ""), "parameters");
}

#[test]
fn grids_and_buffers_have_limits() {
    let module = parse("", "", "").unwrap();
    assert_over_limit(run(&module, &launch_file("[2000000000, 60000]", "")), "blocks");
    let mut file = launch_file("[1]", "");
    let shape = vec![limits::BUFFER_BYTES as usize + 1];
    file.launch.buffers[0] = Buffer { name: "x".into(), dtype: DType::U8, shape };
    assert_over_limit(run(&module, &file), "`x`");
}

#[test]
fn a_launch_that_does_not_fit_names_the_parameter() {
    let module = parse("", ".param .u64 data, .param .u32 count", "").unwrap();
    let (pointer, number) = (r#"{"buffer": "x"}"#, r#"{"i32": 4}"#);
    let with = |params: &[&str]| run(&module, &launch_file("[1]", &params.join(", ")));
    with(&[pointer, number]).unwrap();
    for (params, name) in [
        (&[number, number][..], "`data`"),
        (&[pointer, pointer], "`count`"),
        (&[pointer], "`count`"),
        (&[pointer, number, number], "parameter 2"),
    ] {
        let error = with(params).unwrap_err();
        assert!(
            error.code() == codes::PARAMETER_MISMATCH && message(&error).contains(name),
            "{error}"
        );
    }
}
