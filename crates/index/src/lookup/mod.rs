//! From a code or pasted text to entries. `site/lookup.js` follows the same rules.

mod clean;
mod letters;
mod log;

use crate::{Entry, Index, MosaicNote};
use aho_corasick::AhoCorasick;
use letters::{Key, Letters};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

/// A wording with this many fixed letters is no other program's.
const DISTINCTIVE: usize = 24;
/// So is a part of one that has this many, whatever became of the rest.
const DISTINCTIVE_PART: usize = 32;
/// Fewer letters in a row than this identify nothing.
const FEWEST: usize = 8;
/// The fewest for a query that is only a part of a wording.
const FEWEST_IN_PART: usize = 14;
/// How far after its code a message's fixed words may be, in letters.
const REACH: usize = 200;
/// A text with more lines than this is a log, and not one wrapped message.
const MESSAGE_LINES: usize = 4;

/// An entry that a text is about.
#[derive(Clone, Copy, Debug)]
pub struct Found<'a> {
    pub entry: &'a Entry,
    /// Set where the text is Mosaic's.
    pub mosaic: Option<&'a MosaicNote>,
}

/// A message of smalti's or of Mosaic's, and what it leads to.
struct Wording<'a> {
    found: Found<'a>,
    key: Key,
    is_main_message: bool,
    /// Whether other programs than Mosaic have it too.
    is_common: bool,
}

struct Hit<'w, 'a> {
    wording: &'w Wording<'a>,
    place: Range<usize>,
    letters: usize,
}

/// A search of a text that comes in parts.
struct Search<'a> {
    entries: &'a [Entry],
    wordings: Vec<Wording<'a>>,
    /// Each entry's code and then each wording's longest run, to find in one pass which are there.
    sieve: AhoCorasick,
    /// In the text's order, each with whether it is a warning.
    by_code: Vec<(bool, &'a Entry)>,
    by_wording: Vec<Found<'a>>,
}

/// Pasted text, and what can be told of it as a whole.
struct Pasted {
    letters: Letters,
    /// Where the message starts, if the text is no more than one: after any `ValueError:`.
    lone_message: Option<usize>,
    names_mosaic: bool,
    is_traceback: bool,
}

impl Index {
    /// What `query` is about, best first. It is a code, a slug, an id, a message or a whole log.
    pub fn look_up(&self, query: &str) -> Vec<Found<'_>> {
        let cleaned = clean::clean(query);
        if let Some(entry) = self.named(&cleaned) {
            return vec![Found { entry, mosaic: None }];
        }
        let mut search = Search::new(self);
        search.add(&cleaned);
        search.finish()
    }

    fn named(&self, query: &str) -> Option<&Entry> {
        let name = Letters::new(query).text;
        let code = name.trim_start_matches("error").trim_start_matches("warning");
        let number = code.strip_prefix('e').unwrap_or(query).parse::<u16>().ok();
        let by_name = |entry: &&Entry| entry.id == name || Letters::new(&entry.slug).text == name;
        (number.and_then(|number| self.get(&format!("E{number:04}"))))
            .or_else(|| self.entries.iter().find(by_name))
    }
}

impl<'a> Wording<'a> {
    /// The page's own message comes first.
    fn all_of(entry: &'a Entry) -> impl Iterator<Item = Wording<'a>> {
        let own = std::iter::once(&entry.page.message).chain(&entry.messages).map(|it| (it, None));
        let notes = entry.page.mosaic.iter();
        let mosaic = notes.flat_map(|note| note.wordings.iter().map(move |it| (it, Some(note))));
        own.chain(mosaic).enumerate().map(move |(index, (template, mosaic))| Wording {
            found: Found { entry, mosaic },
            key: Key::new(template),
            is_main_message: index == 0,
            is_common: mosaic.is_some_and(|note| note.common.contains(template)),
        })
    }
}

impl<'a> Search<'a> {
    fn new(index: &'a Index) -> Search<'a> {
        let entries = index.entries();
        let wordings: Vec<_> = entries.iter().flat_map(Wording::all_of).collect();
        let codes = entries.iter().map(|entry| entry.page.code.to_ascii_lowercase());
        // A run that is too short to search for has a stand-in that no text's letters hold.
        let runs = wordings.iter().map(|it| it.key.longest().filter(|run| run.len() >= FEWEST));
        let sieve = AhoCorasick::new(codes.chain(runs.map(|run| run.unwrap_or("?").to_owned())));
        let sieve = sieve.expect("the patterns are short");
        Search { entries, wordings, sieve, by_code: Vec::new(), by_wording: Vec::new() }
    }

    /// Searches the next part of the text, which has been cleaned.
    fn add(&mut self, text: &str) {
        let pasted = Pasted::new(text);
        let mut is_present = vec![false; self.sieve.patterns_len()];
        for found in self.sieve.find_overlapping_iter(&pasted.letters.text) {
            is_present[found.pattern()] = true;
        }
        let (codes, wordings) = is_present.split_at(self.entries.len());
        self.by_code.extend(self.find_codes(&pasted, codes));
        if !self.has_coded_error() {
            self.by_wording.splice(..0, self.find_wordings(&pasted, wordings));
        }
    }

    fn has_coded_error(&self) -> bool {
        self.by_code.iter().any(|&(is_warning, _)| !is_warning)
    }

    /// The first error that has its code. Failing that the last message, which ends a traceback.
    /// Warnings come after either.
    fn finish(mut self) -> Vec<Found<'a>> {
        self.by_code.sort_by_key(|&(is_warning, _)| is_warning);
        let has_error = self.has_coded_error();
        let mut all = self.by_wording;
        // A warning's own words are no other message.
        all.retain(|found| self.by_code.is_empty() || !has_error && found.mosaic.is_some());
        all.extend(self.by_code.iter().map(|&(_, entry)| Found { entry, mosaic: None }));
        let mut seen = HashSet::new();
        all.retain(|found| seen.insert(found.entry.page.code));
        all
    }

    /// smalti's own reports, in order. rustc's codes look the same, so a code alone won't do.
    fn find_codes(&self, pasted: &Pasted, is_present: &[bool]) -> Vec<(bool, &'a Entry)> {
        let (text, mut places) = (&pasted.letters, Vec::new());
        let is_rustcs = text.text.contains("rustcexplain");
        for (entry, _) in self.entries.iter().zip(is_present).filter(|(_, is_present)| **is_present)
        {
            let keys: Vec<_> = entry.messages.iter().map(Key::new).collect();
            let has_message = |at: usize| {
                let after = &text.text[at..text.text.len().min(at + REACH)];
                keys.iter().any(|key| {
                    let mut starts = key.runs.iter().filter_map(|run| run.text.get(..FEWEST));
                    !key.find(text, at..at + REACH).is_empty()
                        || starts.any(|it| after.contains(it))
                })
            };
            let follows = |word: &str, at: usize| text.text[..at].ends_with(word);
            let code = entry.page.code.to_ascii_lowercase();
            let starts: Vec<_> = text.text.match_indices(&code).map(|(at, _)| at).collect();
            let is_ours =
                |&at: &usize| follows("smaltiexplain", at) || !is_rustcs && has_message(at);
            let Some(ours) = starts.iter().position(is_ours) else { continue };
            // A report ends with `smalti explain`, and starts at the code's mention before that.
            let start = starts[ours.saturating_sub(follows("smaltiexplain", starts[ours]).into())];
            places.push((start, follows("warning", start), entry));
        }
        places.sort_by_key(|&(start, ..)| start);
        places.into_iter().map(|(_, is_warning, entry)| (is_warning, entry)).collect()
    }

    /// The last comes first.
    fn find_wordings(&self, pasted: &Pasted, is_present: &[bool]) -> Vec<Found<'a>> {
        // A lone message may be only a part of a wording.
        let candidates = self.wordings.iter().zip(is_present);
        let candidates =
            candidates.filter(|(_, is_present)| **is_present || pasted.lone_message.is_some());
        let hits: Vec<_> = candidates
            .filter_map(|(wording, _)| {
                pasted.find(wording).map(|(place, letters)| Hit { wording, place, letters })
            })
            .collect();
        let is_outdone = |hit: &Hit| {
            let overlaps =
                |it: &Hit| it.place.start < hit.place.end && hit.place.start < it.place.end;
            hits.iter().any(|other| other.letters > hit.letters && overlaps(other))
        };
        let mut best: Vec<_> = hits.iter().filter(|hit| !is_outdone(hit)).collect();
        best.sort_by_key(|Hit { wording, place, .. }| {
            Reverse((place.end, wording.found.mosaic.is_some(), wording.is_main_message))
        });
        best.into_iter().map(|hit| hit.wording.found).collect()
    }
}

impl Pasted {
    fn new(text: &str) -> Pasted {
        let letters = Letters::new(text);
        let has = |word| letters.text.contains(word);
        let is_traceback = text.contains("File \"") || has("mostrecentcalllast");
        let label = text.split_once(':').map(|(label, _)| label).filter(|it| !it.contains(' '));
        let label = label.map(|it| Letters::new(it).text).filter(|it| it.ends_with("error"));
        let is_lone = !is_traceback && text.lines().count() <= MESSAGE_LINES;
        Pasted {
            lone_message: is_lone.then(|| label.map_or(0, |label| label.len())),
            names_mosaic: has("mosaic") || has("pallas"),
            is_traceback,
            letters,
        }
    }

    /// Where the text last has a wording, and how many letters agree.
    fn find(&self, wording: &Wording) -> Option<(Range<usize>, usize)> {
        let (key, is_mosaics) = (&wording.key, wording.found.mosaic.is_some());
        let (text, letters) = (&self.letters, key.letters());
        let everywhere = 0..text.text.len();
        let longest_run = key.longest()?.len();
        // JAX hides its frames and people trim them, so only a common wording needs Mosaic's name.
        let may_be_foreign = wording.is_common && !self.names_mosaic;
        if longest_run < FEWEST || may_be_foreign && self.is_traceback {
            return None;
        }
        let counts_anywhere = letters >= DISTINCTIVE || is_mosaics && !may_be_foreign;
        // smalti's own messages never follow a label such as `ValueError:`.
        let lone_message = self.lone_message.filter(|&at| is_mosaics || at <= "error".len());
        if counts_anywhere || lone_message.is_some() {
            let is_all = |place: &Range<usize>| {
                (key.starts_with_value || lone_message == Some(place.start))
                    && (key.ends_with_value || place.end == everywhere.end)
            };
            let mut places = key.find(text, everywhere.clone()).into_iter();
            if let Some(place) = places.rfind(|place| counts_anywhere || is_all(place)) {
                return Some((place, letters));
            }
        }
        if longest_run >= DISTINCTIVE_PART
            && let Some((_, place)) = key.find_longest(text, everywhere.clone()).pop()
        {
            return Some((place.clone(), place.len()));
        }
        let part = &text.text[lone_message?..];
        let is_part =
            part.len() >= FEWEST_IN_PART && key.runs.iter().any(|it| it.text.contains(part));
        // A whole wording outdoes a longer one that merely holds it.
        is_part.then(|| (everywhere, part.len() - 1))
    }
}
