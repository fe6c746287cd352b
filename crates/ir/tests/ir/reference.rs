//! The language reference keeps up with the language.

use crate::parse_text;
use smalti_ir::text::operation_names;

fn reference() -> String {
    let page = |name| format!("{}/../../docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
    ["language", "views", "advanced", "tpu", "devices", "sparsecore"]
        .map(|name| std::fs::read_to_string(page(name)).unwrap())
        .concat()
}

#[test]
fn its_examples_are_valid() {
    let reference = reference();
    let examples: Vec<_> = reference.split("```smalti").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        parse_text(example.split("```").next().unwrap()).unwrap();
    }
}

#[test]
fn its_tables_have_every_operation() {
    let reference = reference();
    let spellings =
        reference.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let words: Vec<_> = spellings.flat_map(|cell| cell.split([' ', '`'])).collect();
    for name in operation_names() {
        assert!(words.contains(&name), "{name}");
    }
}
