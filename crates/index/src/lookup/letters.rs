//! Text as its letters and digits alone, which no wrapping, colouring or quoting changes.

use crate::Template;
use serde::Serialize;
use std::ops::Range;

/// How many letters a value in a message may stand for.
pub const REACH_OF_VALUE: usize = 400;

pub struct Letters {
    /// ASCII, in lower case.
    pub text: String,
    /// For each place in `text`, and its end: whether something was dropped there.
    breaks: Vec<bool>,
}

impl Letters {
    pub fn new(text: &str) -> Letters {
        let mut letters = Letters { text: String::new(), breaks: vec![true] };
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()) {
            letters.text += &word.to_ascii_lowercase();
            letters.breaks.resize(letters.text.len() + 1, false);
            letters.breaks[letters.text.len()] = true;
        }
        letters
    }

    /// Each place in `window` that holds `run`, from the left.
    pub fn find(&self, run: &Run, window: Range<usize>) -> Vec<Range<usize>> {
        let window = window.start..window.end.min(self.text.len());
        let starts =
            self.text[window.clone()].match_indices(&run.text).map(|(at, _)| window.start + at);
        let places = starts.map(|start| start..start + run.text.len());
        places
            .filter(|place| self.breaks[place.start] || !run.starts_word)
            .filter(|place| self.breaks[place.end] || !run.ends_word)
            .collect()
    }
}

/// The letters between two values.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub text: String,
    starts_word: bool,
    ends_word: bool,
}

/// What to look for, to find a template's instances.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub runs: Vec<Run>,
    /// The index of the longest run.
    longest: usize,
    /// How many the runs have together.
    pub letters: usize,
    pub starts_with_value: bool,
    pub ends_with_value: bool,
}

impl Key {
    pub fn new(template: &Template) -> Key {
        let (fixed, last) = (template.fixed(), template.fixed().len() - 1);
        let is_letter = |c: char| c.is_ascii_alphanumeric();
        let runs = fixed.iter().enumerate().map(|(at, text)| Run {
            text: Letters::new(text).text,
            starts_word: at == 0 || !text.starts_with(is_letter),
            ends_word: at == last || !text.ends_with(is_letter),
        });
        let runs: Vec<_> = runs.filter(|run| !run.text.is_empty()).collect();
        Key {
            longest: (0..runs.len()).max_by_key(|&at| runs[at].text.len()).unwrap_or(0),
            letters: runs.iter().map(|run| run.text.len()).sum(),
            runs,
            starts_with_value: !fixed[0].contains(is_letter),
            ends_with_value: !fixed[last].contains(is_letter),
        }
    }

    pub fn longest_run(&self) -> Option<&Run> {
        self.runs.get(self.longest)
    }

    /// Each stretch that holds all the runs in order, with the longest in `window`.
    pub fn find(&self, text: &Letters, window: Range<usize>) -> Vec<Range<usize>> {
        let Some(longest) = self.longest_run() else { return vec![] };
        let reach = |run: &Run| REACH_OF_VALUE + run.text.len();
        let widen = |Range { mut start, mut end }: Range<usize>| {
            for run in self.runs[..self.longest].iter().rev() {
                start = text.find(run, start.saturating_sub(reach(run))..start).last()?.start;
            }
            for run in &self.runs[self.longest + 1..] {
                end = text.find(run, end..end + reach(run)).first()?.end;
            }
            Some(start..end)
        };
        text.find(longest, window).into_iter().filter_map(widen).collect()
    }
}
