//! What the host must know of a kernel's PTX.
//!
//! The driver reads as many parameters from the host as the kernel declares, so a launch with too
//! few would make it read stray memory. Only drivers from CUDA 12.4 on can report them.

use crate::failure::mismatch;
use smalti_diag::{Result, closest};
use std::collections::HashMap;

#[derive(PartialEq, Debug)]
pub(crate) struct Signature {
    pub entry: String,
    pub version: String,
    pub target: String,
    pub param_sizes: Vec<usize>,
    /// From `.reqntid`.
    pub block: Option<[u32; 3]>,
    /// From `.reqnctapercluster`.
    pub cluster: Option<[u32; 3]>,
    /// Whether it asks where the workspace of a cooperative launch is, and can trap, as a grid's barrier does.
    pub has_grid_barrier: bool,
}

impl Signature {
    pub fn read(ptx: &str, entry: &str) -> Result<Signature> {
        let tokens: Vec<_> = tokens(ptx).collect();
        let start = tokens.windows(2).position(|pair| pair == [".entry", entry]);
        let rest = &tokens[start.ok_or_else(|| no_such_entry(&tokens, entry))? + 2..];
        let header = rest.split(|token| ["{", ";"].contains(token)).next().unwrap_or_default();
        let params = header.split(|token| *token == ")").next().unwrap_or_default();
        let sizes = params.split(|token| *token == ".param").skip(1).map(param_size);
        let param_sizes = sizes.collect::<Option<_>>().ok_or_else(|| {
            let help = "declare each as `.param .TYPE name` or `.param .TYPE name[COUNT]`";
            mismatch(format!("the parameters of `{entry}` can't be read"), help)
        })?;
        let word = |directive| {
            after(&tokens, directive).and_then(|rest| rest.first()).unwrap_or(&"?").to_string()
        };
        Ok(Signature {
            entry: entry.into(),
            version: word(".version"),
            target: word(".target"),
            param_sizes,
            block: after(header, ".reqntid").and_then(dimensions),
            cluster: after(header, ".reqnctapercluster").and_then(dimensions),
            has_grid_barrier: reaches(&tokens, entry, &["%envreg1", "%envreg2"])
                && reaches(&tokens, entry, &["trap"]),
        })
    }

    /// False if the target rules out a GPU of this compute capability.
    pub fn may_run_on(&self, capability: (u32, u32)) -> bool {
        let name = self.target.trim_start_matches("sm_");
        let Ok(number) = name.trim_end_matches(['a', 'f']).parse::<u32>() else { return true };
        let target = (number / 10, number % 10);
        match name.chars().last() {
            Some('a') => capability == target,
            Some('f') => capability >= target && capability.0 == target.0,
            _ => capability >= target,
        }
    }
}

/// Whether one of `words` is in `entry`, or in a function that it names, however indirectly.
fn reaches(tokens: &[&str], entry: &str, words: &[&str]) -> bool {
    let definitions = tokens.split(|token| [".entry", ".func"].contains(token)).skip(1);
    let mut bodies: HashMap<_, _> = definitions.filter_map(name_and_body).collect();
    let mut pending = vec![entry];
    while let Some(word) = pending.pop() {
        if words.contains(&word) {
            return true;
        }
        pending.extend(bodies.remove(word).unwrap_or_default());
    }
    false
}

/// Takes what follows `.entry` or `.func`. A declaration has no body.
fn name_and_body<'a>(tokens: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    let (header, body) = tokens.split_at(tokens.iter().position(|it| ["{", ";"].contains(it))?);
    let header = if *header.first()? == "(" { after(header, ")")? } else { header };
    (body[0] == "{").then_some((header.first()?, body))
}

fn no_such_entry(tokens: &[&str], entry: &str) -> smalti_diag::Error {
    let entries: Vec<_> =
        tokens.windows(2).filter(|pair| pair[0] == ".entry").map(|pair| pair[1]).collect();
    let help = match closest(entry, entries.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if entries.is_empty() => "give PTX that has an `.entry`".into(),
        None => format!("its kernels are `{}`", entries.join("`, `")),
    };
    mismatch(format!("the PTX has no kernel called `{entry}`"), help)
}

fn after<'a>(tokens: &'a [&'a str], directive: &str) -> Option<&'a [&'a str]> {
    tokens.iter().position(|token| *token == directive).map(|at| &tokens[at + 1..])
}

fn param_size(tokens: &[&str]) -> Option<usize> {
    let bits =
        |token: &&str| token.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok();
    let mut size: usize = tokens.iter().find_map(bits).map(|bits: usize| bits / 8)?;
    for (at, token) in tokens.iter().enumerate() {
        match (*token, &tokens[at + 1..]) {
            ("[", [count, "]", ..]) => size = size.checked_mul(integer(count)? as usize)?,
            ("[" | ".v2" | ".v4", _) => return None,
            _ => {}
        }
    }
    Some(size)
}

fn dimensions(tokens: &[&str]) -> Option<[u32; 3]> {
    match tokens {
        [x, ",", y, ",", z, ..] => Some([integer(x)?, integer(y)?, integer(z)?]),
        [x, ",", y, ..] => Some([integer(x)?, integer(y)?, 1]),
        _ => Some([integer(tokens.first()?)?, 1, 1]),
    }
}

fn integer(token: &str) -> Option<u32> {
    let token = token.trim_end_matches('U');
    let (digits, radix) = match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&token[2..], 16),
        [b'0', b'b' | b'B', ..] => (&token[2..], 2),
        [b'0', ..] => (token, 8),
        _ => (token, 10),
    };
    u32::from_str_radix(digits, radix).ok()
}

/// Words and punctuation, without comments and strings. A dot starts a new word, except in a number.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$%".contains(c);
    std::iter::from_fn(move || {
        text = skip_blanks(text);
        let first = text.chars().next()?;
        let continues = |c| {
            (first == '.' || is_word(first)) && is_word(c) || c == '.' && first.is_ascii_digit()
        };
        let rest = text[first.len_utf8()..].trim_start_matches(continues);
        let token = &text[..text.len() - rest.len()];
        text = rest;
        Some(token)
    })
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let mut brackets = [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter();
        match brackets.find_map(|(open, close)| Some((text.strip_prefix(open)?, close))) {
            Some((inside, close)) => text = inside.split_once(close).map_or("", |(_, rest)| rest),
            None => return text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = r#"
        .version 8.3 // .entry k(.param .u8 a)
        .target sm_90a, debug
        .file 1 "x//.entry k()"
        .entry other() .reqntid 32 { ret; }
        .entry bare { ret; }
        .visible .entry k(
            .param .align 64 .b8 map[0x80], /* .param .u32 gone, */
            .param.u64.ptr.global.align 16 f32,
            .param .f32 grid[2][3], .param .u16 b64
        ) .reqntid 32, 4 .reqnctapercluster 2,1,2 { ret; }"#;

    #[test]
    fn reads_the_named_entry_only() {
        let kernel = Signature::read(PTX, "k").unwrap();
        assert_eq!((kernel.version.as_str(), kernel.target.as_str()), ("8.3", "sm_90a"));
        assert_eq!(kernel.param_sizes, [128, 8, 24, 2]);
        assert_eq!((kernel.block, kernel.cluster), (Some([32, 4, 1]), Some([2, 1, 2])));
        let bare = Signature::read(PTX, "bare").unwrap();
        assert_eq!((bare.param_sizes.len(), bare.block), (0, None));
    }

    #[test]
    fn the_grid_workspace_is_followed_through_calls() {
        let ptx = ".func (.param .b32 out) inner();
            .func outer() { call inner; call outer; trap; }
            .entry direct() { mov.u32 %r, %envreg1; trap; }
            .entry curious() { mov.u32 %r, %envreg1; }
            .entry plain() { trap; mov.u32 %r, %envreg10; /* %envreg1 */ }
            .func (.param .b32 out) inner() { mov.u32 %r, %envreg2; }
            .entry caller() { call outer; }";
        let reads = |entry| Signature::read(ptx, entry).unwrap().has_grid_barrier;
        assert_eq!(["direct", "plain", "caller", "curious"].map(reads), [true, false, true, false]);
    }

    #[test]
    fn refuses_a_size_that_it_would_have_to_guess() {
        for param in [".b8 p[4*32]", ".texref t", ".v4 .f32 v", ".b8 p[]"] {
            assert!(
                Signature::read(&format!(".entry k(.param {param}) {{}}"), "k").is_err(),
                "{param}"
            );
        }
    }

    #[test]
    fn targets_bind_by_their_suffix() {
        let runs = |target: &str, capability| {
            Signature::read(&format!(".target {target} .entry k {{}}"), "k")
                .unwrap()
                .may_run_on(capability)
        };
        assert!(runs("sm_80", (12, 0)) && !runs("sm_89", (8, 6)));
        assert!(runs("sm_90a", (9, 0)) && !runs("sm_90a", (10, 0)));
        assert!(runs("sm_100f", (10, 3)) && !runs("sm_100f", (12, 0)));
    }
}
