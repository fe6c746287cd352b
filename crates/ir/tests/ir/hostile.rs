//! No text makes the parser, the verifier, the simplifier or a message panic.

use crate::{files, parse_text, round_trip};
use smalti_diag::codes;
use smalti_ir::passes::simplify;
use smalti_ir::text::{MAX_BYTES, operation_names};
use smalti_ir::{Kernel, limits};

/// Whether the text is accepted.
fn survives(text: &str) -> bool {
    match parse_text(text) {
        Ok(kernel) => {
            round_trip(&kernel);
            simplify(&mut Kernel::clone(&kernel));
            true
        }
        Err(error) => {
            assert!(error.diagnostics().len() <= limits::ERRORS);
            for report in error.diagnostics() {
                assert!(report.span().is_some() && report.code() != codes::INTERNAL, "{text}");
            }
            assert!(error.diagnostics()[0].to_string().starts_with("error[E0"));
            false
        }
    }
}

fn texts() -> Vec<String> {
    let sources =
        ["ir/printed", "ir/simplified", "ir/refused"].into_iter().flat_map(files::sources);
    sources.map(|(_, source)| source.text().unwrap().into_owned()).collect()
}

#[test]
fn truncated() {
    for text in texts() {
        for (end, _) in text.char_indices() {
            survives(&text[..end]);
        }
    }
}

#[test]
fn mutated() {
    let odd = "{ } [ ] ( ) , : +: = @ \" \\ % - \n \r \0 é \u{feff} \u{202e} 0 1 -1 0x 1e 1e999 nan \
               true 2147483647 -2147483648 4294967295 f64 bool u8 i64 else carry";
    let odd: Vec<_> = odd.split(' ').chain(operation_names()).collect();
    let (texts, mut random) = (texts(), fastrand::Rng::with_seed(1));
    let mut accepted = 0;
    for _ in 0..30_000 {
        // The valid texts come first, and their mutants get furthest.
        let count = if random.bool() { 7 } else { texts.len() };
        let mut pieces = pieces(&texts[random.usize(..count)]);
        for _ in 0..random.usize(1..4) {
            let [at, other] = [0; 2].map(|_| random.usize(..pieces.len()));
            match random.u8(..5) {
                0 => pieces[at] = "",
                1 => pieces[at] = pieces[other],
                2 => pieces.swap(at, other),
                3 => pieces.insert(at, odd[random.usize(..odd.len())]),
                _ => pieces[at] = odd[random.usize(..odd.len())],
            }
        }
        accepted += u32::from(survives(&pieces.concat()));
    }
    assert!(accepted > 300, "only {accepted} mutants got past the verifier");
}

/// Words, and the single characters between them.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c: char| !c.is_alphanumeric() && c != '%' && c != '_');
        let (piece, rest) = text.split_at(word.unwrap_or(text.len()).max(first.len_utf8()));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

#[test]
fn nesting_has_a_limit() {
    let nested = |n| format!("kernel k() {{\n{}{}}}", "scope {\n".repeat(n), "}\n".repeat(n));
    assert!(survives(&nested(limits::NESTING)));
    for depth in [limits::NESTING + 1, 200_000] {
        assert_eq!(parse_text(&nested(depth)).unwrap_err().code(), codes::TEXT_LIMIT);
    }
}

#[test]
fn size_has_a_limit() {
    let padded = |bytes: usize| "kernel k() {}".to_owned() + &" ".repeat(bytes - 13);
    assert!(survives(&padded(MAX_BYTES)));
    assert_eq!(parse_text(&padded(MAX_BYTES + 1)).unwrap_err().code(), codes::TEXT_LIMIT);
}

#[test]
fn long_tokens_and_long_chains() {
    let kernel = |body: String| format!("kernel k(inout a: f32[4]) {{\n{body}\n}}");
    for piece in ["[", "{", "(", "9", "x", "%x", "\"", "é", "/", "-", "%x,", "bad\n"] {
        let text = kernel(piece.repeat(300_000));
        assert_eq!(survives(&text), piece == "/", "{piece}");
    }
    assert!(!survives(&kernel(format!("commit_smem @ \"{}\":1 x", "\\\\".repeat(300_000)))));
    assert!(survives(&kernel(format!("store %a, 1.{}1", "0".repeat(300_000)))));
    let stores = "store %v[9], 1\n".repeat(20_000);
    assert!(survives(&kernel(format!("%v = slice %a{}\n{stores}", "[:]".repeat(20_000)))));
}
