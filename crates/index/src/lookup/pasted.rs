//! Pasted text: cleaning it, telling what sort it is, and finding one wording in it.

use super::letters::{Key, Letters};
use super::rules::{Match, RULES, Shape};
use regex::{Regex, RegexBuilder};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

struct Patterns {
    cleaning: Vec<(Regex, &'static str)>,
    quoted_raise: Regex,
    code_alone: Regex,
    traceback: Regex,
    label: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern, by_lines| {
        RegexBuilder::new(pattern).multi_line(by_lines).build().expect("a valid pattern")
    };
    Patterns {
        cleaning: RULES.cleaning.iter().map(|&(old, new)| (compile(old, true), new)).collect(),
        quoted_raise: compile(RULES.quoted_raise, false),
        code_alone: compile(RULES.code_alone, false),
        traceback: compile(RULES.traceback, false),
        label: compile(RULES.label, false),
    }
});

/// A cleaned text, and what can be told of it as a whole.
pub struct Pasted {
    pub letters: Letters,
    pub shape: Shape,
    pub names_mosaic: bool,
    /// The code's number, if the text is no more than that.
    pub number: Option<u16>,
    /// Where a lone message starts among the letters: after any label.
    message_start: usize,
}

impl Pasted {
    pub fn new(text: &str) -> Pasted {
        let (text, markers) = (clean(text), &RULES.markers);
        let letters = Letters::new(&text);
        let has = |marker: &str| letters.text.contains(marker);
        let label = PATTERNS.label.find(&text).map(|label| Letters::new(label.as_str()).text);
        let shape = if PATTERNS.traceback.is_match(&text) || has(markers.traceback) {
            Shape::Traceback
        } else if text.lines().count() > RULES.message_lines {
            Shape::Log
        } else if label.as_ref().is_some_and(|label| label != markers.error) {
            Shape::Exception
        } else {
            Shape::Message
        };
        let digits = letters.text.trim_start_matches(char::is_alphabetic);
        Pasted {
            shape,
            names_mosaic: markers.mosaic.iter().any(|name| has(name)),
            number: digits.parse().ok().filter(|_| PATTERNS.code_alone.is_match(&text)),
            message_start: label.map_or(0, |label| label.len()),
            letters,
        }
    }

    /// Where the text last matches a wording in this way, and how many letters agree.
    pub fn find(&self, key: &Key, way: Match) -> Option<(Range<usize>, usize)> {
        let (text, everywhere) = (&self.letters, 0..self.letters.text.len());
        match way {
            Match::Anywhere => Some((key.find(text, everywhere).pop()?, key.letters)),
            Match::Alone => {
                let is_all = |place: &Range<usize>| {
                    (key.starts_with_value || place.start == self.message_start)
                        && (key.ends_with_value || place.end == text.text.len())
                };
                Some((key.find(text, everywhere).into_iter().rfind(is_all)?, key.letters))
            }
            Match::LongestRun => {
                let place = text.find(key.longest_run()?, everywhere).pop()?;
                Some((place.clone(), place.len()))
            }
            Match::Part => {
                let part = &text.text[self.message_start..];
                let is_part = part.len() >= RULES.fewest_in_part
                    && key.runs.iter().any(|run| run.text.contains(part));
                // A whole wording outdoes a longer one that merely holds it.
                is_part.then(|| (everywhere, part.len() - 1))
            }
        }
    }
}

fn clean(pasted: &str) -> String {
    let mut text = pasted.to_owned();
    for (old, new) in &PATTERNS.cleaning {
        if let Cow::Owned(changed) = old.replace_all(&text, *new) {
            text = changed;
        }
    }
    let text = text.trim();
    if text.contains('\n') {
        PATTERNS.quoted_raise.replace_all(text, "").trim().to_owned()
    } else {
        text.to_owned()
    }
}
