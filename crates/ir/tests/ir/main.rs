mod files;
mod hostile;
mod mma_waits;
mod reference;
mod text;

use smalti_diag::{Result, Source, codes};
use smalti_ir::passes::simplify;
use smalti_ir::text::{parse, print};
use smalti_ir::{Kernel, Verified, verify};

fn parse_text(text: &str) -> Result<Verified> {
    parse(&Source::new("test.smalti", text.to_owned()))
}

/// The kernel's text, which must print the same once it has been read back.
fn round_trip(kernel: &Kernel) -> String {
    let text = print(kernel);
    assert_eq!(print(&parse_text(&text).unwrap()), text);
    text
}

#[test]
fn refused() {
    files::check("ir/refused", |source| parse(source).map(|kernel| print(&kernel)));
}

#[test]
fn printed() {
    files::check("ir/printed", |source| parse(source).map(|kernel| round_trip(&kernel)));
}

#[test]
fn simplified() {
    files::check("ir/simplified", |source| {
        let mut kernel = Kernel::clone(&*parse(source)?);
        simplify(&mut kernel);
        verify(kernel).map(|kernel| round_trip(&kernel))
    });
}

#[test]
fn every_code_of_the_parser_and_the_verifier_has_a_file() {
    let sources = files::sources("ir/refused");
    let marked: Vec<_> = sources.iter().flat_map(|(_, source)| files::marked(source)).collect();
    // The limits take texts too long for a file, and no text can cause the other two.
    let elsewhere = [codes::TEXT_LIMIT, codes::BUILDER_MISUSE, codes::INTERNAL];
    for code in codes::all().filter(|code| !elsewhere.contains(code)).map(|code| code.to_string()) {
        let is_ours = code.starts_with("E02") || code.starts_with("E03");
        assert!(!is_ours || marked.iter().any(|(_, marked)| *marked == code), "{code}");
    }
}
