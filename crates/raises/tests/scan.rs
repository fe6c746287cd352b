//! What the scan finds in small programs.

#[track_caller]
fn check(file: &str, source: &str, expected: &[&str]) {
    let raises = smalti_raises::scan(&[(file.to_owned(), source.to_owned())]);
    let found: Vec<_> =
        raises.iter().map(|it| format!("{} {} {}", it.slug, it.line, it.template)).collect();
    assert_eq!(found, expected);
}

#[test]
fn follows_variables_and_keeps_literal_braces() {
    let source = r#"fn f(x: u8) {
        let message = format!("{} holds {{{x:?}}}", self.name);
        Diagnostic::error(codes::A_B, message);
        Diagnostic::warning(codes::C, "no {x} here");
    }"#;
    check("a.rs", source, &["a-b 3 {name} holds {{{x}}}", "c 4 no {{x}} here"]);
}

#[test]
fn keeps_each_code_with_its_own_message() {
    let source = r#"impl T {
        fn pick(&self) -> (Code, &str) {
            if self.0 { return (codes::A, "one"); }
            match self.1 { 0 => (codes::B, "two"), _ => unreachable!() }
        }
        fn fail(&self, code: Code, what: &str) { Diagnostic::error(code, format!("{what}: {}", 1)) }
        fn run(&self) {
            let (code, what) = self.pick();
            self.fail(code, what);
            let again = |what| self.fail(codes::C, what);
            again("three");
        }
    }"#;
    check("a.rs", source, &["a 3 one: {value}", "b 4 two: {value}", "c 10 three: {value}"]);
}

#[test]
fn what_it_cannot_follow_matches_anything() {
    for body in [
        r#"let mut m = "a".to_owned(); m.push('b'); raise(m)"#,
        r#"let m = "a"; if let Other { m } = x { raise(m) }"#,
        r#"let m = "a"; raise(m.to_uppercase())"#,
        "result.map_err(raise)",
        "raise(again())",
    ] {
        let source = format!(
            "fn raise(m: String) {{ Diagnostic::error(codes::A, m) }}
             fn again() -> String {{ again() }}
             fn f() {{ {body} }}"
        );
        check("a.rs", &source, &["a 1 {message}"]);
    }
    check("a.rs", r#"fn f(x: X) { Diagnostic::error(x.code, "m") }"#, &[" 1 m"]);
}

#[test]
fn tests_comparisons_and_copies_raise_nothing() {
    let source = r#"fn f(e: Error) -> bool { e.code() == codes::A }
        fn copy(d: &Diagnostic) -> Diagnostic { Diagnostic::error(d.code(), d.message()) }
        #[test] fn g() { Diagnostic::error(codes::A, "m"); }
        #[cfg(test)] mod tests { fn h() { Diagnostic::error(codes::A, "m"); } }"#;
    check("a.rs", source, &[]);
}

#[test]
fn reads_python() {
    let source = r#"
def f(x):
    message = f"`{x.name}` is odd"
    raise error("a", message, "help")
    raise error(
        "b", "it's {one}, "
        f"or {x!r}", "help")
    raise error("c", "start" + x, "help")
    parser.error("d", "e")
    error("f", "it's odd", "help")
    raise error(x.slug, "it's even", "help")
"#;
    check(
        "a.py",
        source,
        &[
            " 11 {message}",
            "a 4 `{name}` is odd",
            "b 5 it's {{one}}, or {x}",
            "c 8 {message}",
            "f 10 it's odd",
        ],
    );
}
