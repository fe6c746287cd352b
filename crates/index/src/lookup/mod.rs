//! From a code or pasted text to entries, by the rules in `rules.rs`.

mod export;
mod letters;
mod log;
mod pasted;
mod rules;

use crate::{Entry, Index, MosaicNote, Template};
use aho_corasick::AhoCorasick;
use letters::{Key, Letters};
use pasted::Pasted;
use rules::{FEWEST, Origin, RULES, Shape};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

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
    template: &'a Template,
    key: Key,
    origin: Origin,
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

impl Index {
    /// What `query` is about, best first. It is a code, a slug, an id, a message or a whole log.
    pub fn look_up(&self, query: &str) -> Vec<Found<'_>> {
        let pasted = Pasted::new(query);
        if let Some(entry) = self.named(&pasted) {
            return vec![Found { entry, mosaic: None }];
        }
        let mut search = Search::new(self);
        search.add(&pasted);
        search.finish()
    }

    fn named(&self, query: &Pasted) -> Option<&Entry> {
        let name = &query.letters.text;
        let by_name = |entry: &&Entry| entry.id == *name || Letters::new(&entry.slug).text == *name;
        (query.number.and_then(|number| self.get(&format!("E{number:04}"))))
            .or_else(|| self.entries.iter().find(by_name))
    }
}

impl<'a> Wording<'a> {
    fn all_of(entry: &'a Entry) -> impl Iterator<Item = Wording<'a>> {
        let wording = move |template, origin, mosaic| Wording {
            found: Found { entry, mosaic },
            template,
            key: Key::new(template),
            origin,
        };
        let raised = entry.messages.iter().map(move |it| wording(it, Origin::Source, None));
        let mosaics = entry.page.mosaic.iter().flat_map(move |note| {
            note.wordings.iter().map(move |it| {
                let origin = if note.common.contains(it) { Origin::Common } else { Origin::Mosaic };
                wording(it, origin, Some(note))
            })
        });
        [wording(&entry.page.message, Origin::Page, None)].into_iter().chain(raised).chain(mosaics)
    }
}

impl<'a> Search<'a> {
    fn new(index: &'a Index) -> Search<'a> {
        let entries = index.entries();
        let wordings: Vec<_> = entries.iter().flat_map(Wording::all_of).collect();
        let codes = entries.iter().map(|entry| entry.page.code.to_ascii_lowercase());
        // A run that is too short to search for has a stand-in that no text's letters hold.
        let runs = wordings.iter().map(|it| it.key.longest_run().map(|run| run.text.as_str()));
        let runs = runs.map(|run| run.filter(|run| run.len() >= FEWEST));
        let sieve = AhoCorasick::new(codes.chain(runs.map(|run| run.unwrap_or("?").to_owned())));
        let sieve = sieve.expect("the patterns are short");
        Search { entries, wordings, sieve, by_code: Vec::new(), by_wording: Vec::new() }
    }

    /// Searches the next part of the text.
    fn add(&mut self, pasted: &Pasted) {
        let mut is_present = vec![false; self.sieve.patterns_len()];
        for found in self.sieve.find_overlapping_iter(&pasted.letters.text) {
            is_present[found.pattern()] = true;
        }
        let (codes, wordings) = is_present.split_at(self.entries.len());
        self.by_code.extend(self.find_codes(pasted, codes));
        if !self.has_coded_error() {
            self.by_wording.splice(..0, self.find_wordings(pasted, wordings));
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
        let (markers, reach) = (&RULES.markers, RULES.reach_of_code);
        let is_rustcs = text.text.contains(markers.rustc_report);
        for (entry, _) in self.entries.iter().zip(is_present).filter(|(_, is_present)| **is_present)
        {
            let own = Wording::all_of(entry).filter(|wording| wording.found.mosaic.is_none());
            let keys: Vec<_> = own.map(|wording| wording.key).collect();
            let has_message = |at: usize| {
                let after = &text.text[at..text.text.len().min(at + reach)];
                keys.iter().any(|key| {
                    !key.find(text, at..at + reach).is_empty()
                        || rules::openings(key).any(|it| after.contains(it))
                })
            };
            let follows = |word: &str, at: usize| text.text[..at].ends_with(word);
            let code = entry.page.code.to_ascii_lowercase();
            let starts: Vec<_> = text.text.match_indices(&code).map(|(at, _)| at).collect();
            let is_ours =
                |&at: &usize| follows(markers.own_report, at) || !is_rustcs && has_message(at);
            let Some(ours) = starts.iter().position(is_ours) else { continue };
            // A report ends with `smalti explain`, and starts at the code's mention before that.
            let start =
                starts[ours.saturating_sub(follows(markers.own_report, starts[ours]).into())];
            places.push((start, follows(markers.warning, start), entry));
        }
        places.sort_by_key(|&(start, ..)| start);
        places.into_iter().map(|(_, is_warning, entry)| (is_warning, entry)).collect()
    }

    /// The last comes first.
    fn find_wordings(&self, pasted: &Pasted, is_present: &[bool]) -> Vec<Found<'a>> {
        // A lone message may be only a part of a wording.
        let is_lone = matches!(pasted.shape, Shape::Message | Shape::Exception);
        let candidates = self.wordings.iter().zip(is_present).filter(|(_, it)| **it || is_lone);
        let hits: Vec<_> = candidates
            .filter_map(|(wording, _)| {
                let Wording { key, origin, .. } = wording;
                let ways = rules::matches(key, *origin, pasted.shape, pasted.names_mosaic);
                let (place, letters) = ways.into_iter().find_map(|way| pasted.find(key, way))?;
                Some(Hit { wording, place, letters })
            })
            .collect();
        let is_outdone = |hit: &Hit| {
            let overlaps =
                |it: &Hit| it.place.start < hit.place.end && hit.place.start < it.place.end;
            hits.iter().any(|other| other.letters > hit.letters && overlaps(other))
        };
        let mut best: Vec<_> = hits.iter().filter(|hit| !is_outdone(hit)).collect();
        best.sort_by_key(|hit| Reverse((hit.place.end, hit.wording.origin.rank())));
        best.into_iter().map(|hit| hit.wording.found).collect()
    }
}
