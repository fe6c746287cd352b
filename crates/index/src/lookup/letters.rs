//! Text as its letters and digits alone, which no wrapping, colouring or quoting changes.

use crate::Template;
use std::ops::Range;

/// The most letters that one value in a message is taken to have.
const MAX_VALUE: usize = 400;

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
    fn find(&self, run: &Run, window: Range<usize>) -> Vec<Range<usize>> {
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
pub struct Run {
    pub text: String,
    starts_word: bool,
    ends_word: bool,
}

/// What to look for, to find a template's instances.
pub struct Key {
    pub runs: Vec<Run>,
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
        Key {
            runs: runs.filter(|run| !run.text.is_empty()).collect(),
            starts_with_value: !fixed[0].contains(is_letter),
            ends_with_value: !fixed[last].contains(is_letter),
        }
    }

    pub fn letters(&self) -> usize {
        self.runs.iter().map(|run| run.text.len()).sum()
    }

    /// The letters of the longest run.
    pub fn longest(&self) -> Option<&str> {
        self.runs.iter().map(|run| run.text.as_str()).max_by_key(|text| text.len())
    }

    /// Each place in `window` that holds the longest run, with that run's index.
    pub fn find_longest(&self, text: &Letters, window: Range<usize>) -> Vec<(usize, Range<usize>)> {
        let longest = self.runs.iter().enumerate().max_by_key(|(_, run)| run.text.len());
        let Some((index, run)) = longest else { return vec![] };
        text.find(run, window).into_iter().map(|place| (index, place)).collect()
    }

    /// Each stretch that holds all the runs in order, with the longest in `window`.
    pub fn find(&self, text: &Letters, window: Range<usize>) -> Vec<Range<usize>> {
        let widen = |(longest, Range { mut start, mut end }): (usize, Range<usize>)| {
            for run in self.runs[..longest].iter().rev() {
                let before = start.saturating_sub(MAX_VALUE + run.text.len())..start;
                start = text.find(run, before).last()?.start;
            }
            for run in &self.runs[longest + 1..] {
                end = text.find(run, end..end + MAX_VALUE + run.text.len()).first()?.end;
            }
            Some(start..end)
        };
        self.find_longest(text, window).into_iter().filter_map(widen).collect()
    }
}
