use crate::sample;
use smalti_diag::codes::*;
use smalti_diag::{Result, Source};
use smalti_launch::{LaunchFile, Param, Swizzle, TensorMap};
use smalti_tensor::{DType, Tensor};
use tempfile::TempDir;

const FILE: &str = r#"{
 "entry": "scale",
 "grid": [3, 1, 1],
 "block": [128, 1, 1],
 "buffers": {
  "x": {"file": "x.npy"},
  "out": {"dtype": "f32", "shape": [2, 4]}},
 "params": [{"buffer": "x"}, {"i32": 8}, {"f32": 1.5}, {"null": true},
  {"tensor_map": {"buffer": "out", "box": [2, 4], "swizzle": 32}}],
 "expect": [{"buffer": "out", "file": "x.npy", "atol": 0.25}]
}"#;

fn x() -> Tensor {
    Tensor::from_slice(&[2, 4], &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).unwrap()
}

fn folder() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    x().save(dir.path().join("x.npy")).unwrap();
    dir
}

fn parse(text: &str, dir: &TempDir) -> Result<LaunchFile> {
    LaunchFile::parse(&Source::new("launch.json", text.to_owned()), dir.path())
}

#[test]
fn a_file_loads_with_its_arrays() {
    let dir = folder();
    let windows =
        format!("\u{feff}{}", FILE.replace("\n ", "\r\n\t").replace("x.npy", r".\\x.npy"));
    std::fs::write(dir.path().join("launch.json"), windows).unwrap();
    let file = LaunchFile::load(dir.path().join("launch.json")).unwrap();
    assert_eq!(file.launch, parse(FILE, &dir).unwrap().launch);
    assert_eq!(file.buffers, [x(), Tensor::zeros(DType::F32, &[2, 4]).unwrap()]);
    let scalars =
        [Param::Buffer { buffer: 0, offset: 0 }, Param::I32(8), Param::F32(1.5), Param::Null];
    assert_eq!(file.launch.params[..4], scalars);
    assert!(
        matches!(&file.launch.params[4], Param::TensorMap(map) if map.buffer == 1 && map.strides == [4, 1])
    );
}

#[test]
fn packed_buffers_are_mapped_as_bytes() {
    let load = |view: &str| {
        let map = format!(r#"{{"tensor_map": {{"buffer": "w", "box": [3, 16]{view}}}}}"#);
        let buffers = r#"{"w": {"dtype": "i4", "shape": [3, 32]}}"#;
        let text = format!(
            r#"{{"entry": "k", "grid": [1], "block": [1], "buffers": {buffers}, "params": [{map}]}}"#
        );
        parse(&text, &folder())
    };
    let file = load(r#", "dtype": "u8", "shape": [3, 16]"#).unwrap();
    assert_eq!((file.launch.buffers[0].size(), file.buffers[0].bytes().len()), (48, 48));
    assert_eq!(parse(&file.launch.to_json(), &folder()).unwrap().launch, file.launch);
    for (view, words) in [
        ("", "less than a byte"),
        (r#", "dtype": "u8""#, "needs a `shape`"),
        (r#", "dtype": "u8", "shape": [3, 32]"#, "a buffer of 48 bytes"),
    ] {
        let error = load(view).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn results_are_checked_within_the_tolerance() {
    let file = parse(FILE, &folder()).unwrap();
    let off_by = |error: f64| {
        let mut values = x().to_f64();
        values[6] += error;
        file.check(&[x(), Tensor::from_f64(DType::F32, &[2, 4], &values).unwrap()])
    };
    off_by(0.25).unwrap();
    let error = off_by(0.5).unwrap_err();
    assert_eq!((error.code(), error.diagnostics()[0].span().unwrap().line()), (WRONG_RESULT, 10));
    assert!(error.to_string().contains("[1, 2] is 6.5 instead of 6.0"), "{error}");
    assert!(off_by(f64::NAN).is_err() && file.check(&[x()]).is_err());
}

#[test]
fn scalars_of_every_width_keep_their_bits() {
    let dir = folder();
    let cases = [
        (r#""u32": 4294967295"#, Param::I32(-1)),
        (r#""i32": 4.0"#, Param::I32(4)),
        (r#""i64": -9223372036854775807"#, Param::I64(-i64::MAX)),
        (r#""i16": -2"#, Param::Bytes(vec![0xfe, 0xff])),
        (r#""i4": -2"#, Param::Bytes(vec![0x0e])),
        (r#""bf16": 1"#, Param::Bytes(vec![0x80, 0x3f])),
        (r#""f64": 0.1"#, Param::Bytes(0.1f64.to_le_bytes().into())),
        (r#""bool": true"#, Param::Bytes(vec![1])),
        // Just over a tie, by less than an `f64` can hold.
        (r#""f32": 1.00000005960464477539062500001"#, Param::F32(1f32.next_up())),
    ];
    for (text, want) in cases {
        assert_eq!(parse(&FILE.replace(r#""i32": 8"#, text), &dir).unwrap().launch.params[1], want);
    }
}

#[test]
fn errors_point_at_their_line() {
    let cases = [
        (r#""grid""#, r#""gird""#, BAD_LAUNCH_FILE, 3, "did you mean `grid`?"),
        (r#""block""#, r#""grid""#, BAD_LAUNCH_FILE, 4, "given twice"),
        (r#""entry": "scale","#, "", BAD_LAUNCH_FILE, 1, "`entry` is missing"),
        (r#""entry""#, r#""new": 1, "version": 3, "entry""#, LAUNCH_FILE_TOO_NEW, 2, "format 3"),
        ("[3, 1, 1]", "[3.5, 1, 1]", BAD_LAUNCH_FILE, 3, "whole number"),
        ("[3, 1, 1]", "[3, 1, 1, 1]", BAD_LAUNCH_FILE, 3, "found 4"),
        ("[3, 1, 1]", "[3, 1, 1,]", BAD_LAUNCH_FILE, 3, "remove the comma"),
        ("[3, 1, 1],", "[3, 1, 1], // é", BAD_LAUNCH_FILE, 3, "no comments"),
        ("{\n", "```json\n{\n", BAD_LAUNCH_FILE, 1, "code fence"),
        ("[128, 1, 1]", "[128, 9, 1]", INVALID_LAUNCH, 4, "1152 threads"),
        (r#""x.npy"}"#, r#""y.npy"}"#, UNREADABLE_FILE, 6, "no such file"),
        (r#""x.npy"}"#, r#""."}"#, BAD_LAUNCH_FILE, 6, "ordinary file"),
        (
            r#""x.npy"}"#,
            r#""x.npy", "dtype": "f16"}"#,
            BAD_LAUNCH_FILE,
            6,
            "holds f32[2, 4], not f16",
        ),
        (r#""x": {"#, r#""../x": {"#, BAD_LAUNCH_FILE, 6, "buffer's name"),
        (r#""f32", "#, r#""f23", "#, BAD_ARRAY_SPEC, 7, "`f32`"),
        ("[2, 4]}}", "[1048576, 1048576]}}", FILE_TOO_LARGE, 7, "16 GiB"),
        ("[2, 4]}}", "[4, 4]}}", BAD_LAUNCH_FILE, 10, "shape [2, 4]"),
        (r#""i32": 8"#, r#""i32": 2147483648"#, BAD_LAUNCH_FILE, 8, "to 2147483647"),
        (r#""i32": 8"#, r#""i32": 8, "i64": 8"#, BAD_LAUNCH_FILE, 8, "one value"),
        ("1.5", "1e39", BAD_LAUNCH_FILE, 8, "range of f32"),
        ("true", "false", BAD_LAUNCH_FILE, 8, "expected `true`"),
        (r#""out", "box""#, r#""otu", "box""#, BAD_LAUNCH_FILE, 9, "did you mean `out`?"),
        (r#""swizzle": 32"#, r#""swizzle": 3"#, BAD_LAUNCH_FILE, 9, "0, 32, 64 or 128"),
        (r#""swizzle": 32"#, r#""dtype": "u8""#, BAD_LAUNCH_FILE, 9, "needs a `shape`"),
        (r#""swizzle": 32"#, r#""offset": 16"#, INVALID_TENSOR_MAP, 9, "ends at byte 48"),
        ("0.25", "-1", BAD_LAUNCH_FILE, 10, "0 or more"),
    ];
    let dir = folder();
    for (from, to, code, line, words) in cases {
        let error = parse(&FILE.replace(from, to), &dir).unwrap_err();
        assert_eq!(
            (error.code(), error.diagnostics()[0].span().unwrap().line()),
            (code, line),
            "{error}"
        );
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn damaged_text_is_refused_at_a_place() {
    let dir = folder();
    let cut = (0..FILE.len()).map(|length| FILE[..length].to_owned());
    let with_stray = (0..FILE.len()).map(|at| format!("{}é\"{}", &FILE[..at], &FILE[at..]));
    let deep = FILE.replace("[3, 1, 1]", &("[".repeat(100_000) + &"]".repeat(100_000)));
    for text in cut.chain(with_stray).chain([deep]) {
        let error = parse(&text, &dir).unwrap_err();
        assert!(error.to_string().contains("launch.json"), "{error}");
    }
}

#[test]
fn large_files_are_refused() {
    let dir = folder();
    let many = FILE.replace(r#"{"i32": 8},"#, &r#"{"i8": 8},"#.repeat(5000));
    assert_eq!(parse(&many, &dir).unwrap_err().code(), FILE_TOO_LARGE);
    std::fs::write(dir.path().join("big.json"), " ".repeat(1 << 20) + FILE).unwrap();
    assert_eq!(LaunchFile::load(dir.path().join("big.json")).unwrap_err().code(), FILE_TOO_LARGE);
}

#[test]
fn a_file_of_version_1_keeps_its_meaning_and_its_text() {
    let (mut want, map) = sample();
    let (shape, strides, box_shape) = (vec![5, 70], vec![96, 1], vec![2, 16]);
    let (dtype, swizzle) = (DType::U8, Swizzle::None);
    want.params.extend([
        Param::TensorMap(TensorMap {
            dtype,
            offset: 32,
            shape,
            strides,
            box_shape,
            swizzle,
            ..map
        }),
        Param::Buffer { buffer: 0, offset: 6 },
        Param::I64(-7),
        Param::F32(1.5),
        Param::Null,
        Param::Bytes(vec![1, 2, 255]),
    ]);
    let stored = include_str!("version1.json");
    assert_eq!(parse(stored, &folder()).unwrap().launch, want);
    assert_eq!(want.to_json(), stored);
}

#[test]
fn every_kind_of_parameter_round_trips() {
    let (mut launch, map) = sample();
    launch.buffers[0].name = "a \"é\"".into();
    let view =
        TensorMap { dtype: DType::U8, offset: 32, shape: vec![5, 70], strides: vec![96, 1], ..map };
    launch.params.extend([
        Param::TensorMap(view),
        Param::Buffer { buffer: 0, offset: 6 },
        Param::I64(i64::MIN),
        Param::F32(1e-45),
        Param::F32(f32::MAX),
        Param::F32(f32::NEG_INFINITY),
        Param::Null,
        Param::Bytes(vec![1, 2, 255]),
    ]);
    assert_eq!(parse(&launch.to_json(), &folder()).unwrap().launch, launch);
}

#[test]
fn a_launch_alone_may_have_buffers_of_any_size() {
    let text = r#"{"entry": "k", "grid": [1], "block": [32],
        "buffers": {"x": {"dtype": "f32", "shape": [1048576, 16384]}}}"#;
    let launch = smalti_launch::Launch::parse(&Source::new("launch.json", text)).unwrap();
    assert_eq!(launch.buffers[0].size(), 64 << 30);
}
