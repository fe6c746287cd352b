use smalti_diag::codes::*;
use smalti_diag::{Result, Source};
use smalti_launch::{Launch, Reference};

const FILE: &str = r#"{"entry": "k", "grid": [1], "block": [1], "buffers": {
 "table": {"dtype": "u8", "shape": [192], "fields": [
  {"at": 8, "buffer": "a", "offset": 4},
  {"at": 64, "tensor_map": {"buffer": "a", "box": [4]}}]},
 "a": {"dtype": "f32", "shape": [8]}},
 "params": [{"struct": {"size": 24, "fields": [
  {"at": 16, "buffer": "table"},
  {"at": 0, "i16": -2},
  {"at": 4, "struct": {"size": 9, "bytes": [1, 2, 3, 4, 5, 6, 7, 8, 9], "fields": [
   {"at": 4, "i32": 5}]}}]}}]}"#;

fn parse(text: &str) -> Result<Launch> {
    Launch::parse(&Source::new("launch.json", text.to_owned()))
}

#[test]
fn fields_lie_over_bytes_and_round_trip() {
    let launch = parse(FILE).unwrap();
    let image = launch.params[0].image();
    assert_eq!(image.bytes[..16], [0xfe, 0xff, 0, 0, 1, 2, 3, 4, 5, 0, 0, 0, 9, 0, 0, 0]);
    assert!(matches!(image.references[..], [(16, Reference::Pointer { buffer: 0, offset: 0 })]));
    assert!(launch.to_json().contains(r#""version": 2"#));
    assert_eq!(parse(&launch.to_json()).unwrap(), launch);
}

#[test]
fn a_bad_field_is_refused_at_its_line() {
    let deep = r#""struct": {"size": 2, "fields": [{"at": 0, "#.repeat(1000)
        + r#""i16": -2"#
        + &"}]}".repeat(1000);
    let cases = [
        (r#""at": 8"#, r#""at": 72"#, INVALID_LAUNCH, 3, "overlaps `buffers.table.fields[1]`"),
        (r#""at": 8"#, r#""at": 18446744073709551608"#, INVALID_LAUNCH, 3, "past the 192 bytes"),
        (r#""at": 8, "#, "", BAD_LAUNCH_FILE, 3, "`at` is missing"),
        (r#""offset": 4"#, r#""offset": 33"#, INVALID_LAUNCH, 3, "fields[0]` points 33 bytes"),
        (r#""at": 64"#, r#""at": 32"#, INVALID_LAUNCH, 4, "multiple of 64"),
        (r#""at": 64"#, r#""at": 128"#, INVALID_LAUNCH, 4, "ends at byte 256"),
        (r#""box": [4]"#, r#""box": [3]"#, INVALID_TENSOR_MAP, 4, "12 bytes"),
        (r#""size": 24"#, r#""size": 1000000000000"#, BAD_LAUNCH_FILE, 6, "to 32764"),
        (r#""size": 24"#, r#""size": 23"#, INVALID_LAUNCH, 7, "`params[0].struct.fields[0]` ends"),
        (r#""at": 0"#, r#""at": 1"#, BAD_LAUNCH_FILE, 8, "a multiple of 2"),
        (r#", "i16": -2"#, "", BAD_LAUNCH_FILE, 8, "one value"),
        (r#""i16": -2"#, &deep, BAD_LAUNCH_FILE, 8, "more than 16 deep"),
        (r#""at": 4, "struct""#, r#""at": 2, "struct""#, INVALID_LAUNCH, 9, "multiple of 4"),
        (r#""size": 9"#, r#""size": 10"#, INVALID_LAUNCH, 9, "size of 10, and 9 bytes"),
        (r#"4, "i32""#, r#"8, "i32""#, INVALID_LAUNCH, 10, "fields[2].struct.fields[0]` ends"),
    ];
    for (from, to, code, line, words) in cases {
        let error = parse(&FILE.replace(from, to)).unwrap_err();
        let found = (error.code(), error.diagnostics()[0].span().unwrap().line());
        assert!(found == (code, line) && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_unaligned_pointer_comes_back_as_its_offset() {
    let launch = parse(&FILE.replace(r#""at": 8"#, r#""at": 3"#)).unwrap();
    let run = |kernel: fn(&mut [u8])| {
        let (mut table, mut a) = ([7; 192], [0; 32]);
        let resolve = |reference: Reference| match reference {
            Reference::Pointer { offset, .. } => Ok((1u64 << 40 | offset).to_le_bytes().into()),
            Reference::TensorMap(_) => Ok(vec![1; 128]),
        };
        let overlay = launch.lay_fields(&mut [&mut table, &mut a], resolve).unwrap();
        kernel(&mut table);
        overlay.lift(&mut [&mut table, &mut a]);
        table
    };
    assert_eq!(run(|_| {})[2..12], [7, 4, 0, 0, 0, 0, 0, 0, 0, 7]);
    assert_eq!(run(|_| {})[64..], [0; 128]);
    // A store of what the address already had there can't be seen, and must not be undone.
    assert_eq!(run(|table| table[4..7].fill(0))[4..7], [0; 3]);
    assert_eq!(run(|table| table[3] = 9)[3..11], (1u64 << 40 | 9).to_le_bytes());
}
