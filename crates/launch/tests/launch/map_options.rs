use smalti_diag::codes::*;
use smalti_diag::{Result, Source};
use smalti_launch::Launch;

const IM2COL: &str = r#""box": [1024, 8], "element_strides": [1, 2, 8, 1], "fill": "nan",
    "format": "tf32", "l2_promotion": 0, "im2col": {"lower": [-128, 0], "upper": [127, -5]}"#;
const PACKED: &str = r#""dtype": "u8", "shape": [4, 192], "box": [4, 64], "format": "b4x16_p64",
    "swizzle": 128, "atomicity": 32, "interleave": 0"#;

fn parse(text: String) -> Result<Launch> {
    Launch::parse(&Source::new("launch.json", text))
}

fn with_map(keys: &str) -> Result<Launch> {
    parse(format!(
        r#"{{"entry": "k", "grid": [1], "block": [1],
        "buffers": {{"x": {{"dtype": "f32", "shape": [2, 5, 6, 8]}}}},
        "params": [{{"tensor_map": {{"buffer": "x", {keys}}}}}]}}"#
    ))
}

#[test]
fn new_keys_round_trip_as_version_2() {
    let cooperative = Launch { cooperative: Some(false), ..Launch::new("k", [1; 3], [1; 3]) };
    for launch in [with_map(IM2COL).unwrap(), with_map(PACKED).unwrap(), cooperative] {
        assert!(launch.to_json().contains(r#""version": 2"#));
        assert_eq!(parse(launch.to_json()).unwrap(), launch);
    }
}

#[test]
fn each_limit_is_checked() {
    let invalid = [
        (IM2COL, "1024", "1025", "1025 pixels"),
        (IM2COL, "1024, 8", "8, 260", "box is 260"),
        (IM2COL, "1024, 8", "1, 1, 1, 8", "[pixels, channels]"),
        (IM2COL, r#""box""#, r#""shape": [4, 8], "box""#, "of rank 2"),
        (IM2COL, "2, 8, 1", "2, 9, 1", "from 1 to 8"),
        (IM2COL, "2, 8, 1", "2, 8, 2", "the last at 1"),
        (IM2COL, "2, 8, 1", "2, 1", "element strides has 3"),
        (IM2COL, "-128", "-129", "outside -128 to 127"),
        (IM2COL, "127", "2147483647", "outside -128 to 127"),
        (IM2COL, "-5", "-6", "leave nothing"),
        (IM2COL, "-128, 0", "0", "an entry for each"),
        (IM2COL, r#""format": "tf32""#, r#""dtype": "u32""#, "filled with NaN"),
        (IM2COL, r#""fill": "nan""#, r#""dtype": "u32""#, "rounded to tf32"),
        (IM2COL, "tf32", "b4x16", "unpacked"),
        (IM2COL, r#"promotion": 0"#, r#"promotion": 32"#, "L2 promotion is 32"),
        (PACKED, "128", "64", "atomicity of 32"),
        (PACKED, "32", "64", "doesn't take its swizzle"),
        (PACKED, "4, 64", "4, 32", "128 values"),
        (PACKED, "4, 64", "4, 144", "spans only 128"),
        (PACKED, "192", "96", "128 values"),
        (PACKED, "b4x16_p64", "b6x16_p32", "128 values"),
        (PACKED, r#""box""#, r#""offset": 16, "box""#, "multiples of 32"),
    ];
    let unreadable = [
        (IM2COL, "tf32", "tf32.ftz", r#"one of "tf32", "b4x16""#),
        (IM2COL, r#""nan""#, "0", r#"one of "zero", "nan""#),
        (IM2COL, "upper", "uper", "did you mean `upper`?"),
        (PACKED, r#"interleave": 0"#, r#"interleave": 16"#, "interleaved"),
    ];
    for (code, cases) in [(INVALID_TENSOR_MAP, &invalid[..]), (BAD_LAUNCH_FILE, &unreadable)] {
        for (keys, from, to, words) in cases {
            let error = with_map(&keys.replace(from, to)).unwrap_err();
            assert!(error.code() == code && error.to_string().contains(words), "{error}");
        }
    }
}
