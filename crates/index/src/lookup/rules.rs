//! The rules of a search, as data that `smalti explain` and the site's `lookup.js` both follow.
//!
//! Every pattern, marker and threshold is here, and so is the choice of how each wording may match.
//! The site gets them in `entries.js`, and its script only carries them out.

use super::letters::{Key, REACH_OF_VALUE};
use serde::Serialize;

/// Regular expressions are in the syntax that Rust and JavaScript share. A reach is in letters.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    /// Replacements, in order, that take away what terminals and logs put around a message.
    /// In these alone, `^` is the start of any line.
    pub cleaning: &'static [(&'static str, &'static str)],
    /// A `raise` in the source that a traceback quotes, which holds a message that wasn't raised.
    /// It is taken out of any text of more than one line.
    pub quoted_raise: &'static str,
    /// A text that is only a code, or a code's number.
    pub code_alone: &'static str,
    /// What marks a Python traceback.
    pub traceback: &'static str,
    /// The `ValueError:` that a message may follow.
    pub label: &'static str,
    /// A text with more lines than this is a log, and not one wrapped message.
    pub message_lines: usize,
    pub markers: Markers,
    /// How far after its code a message's fixed words may be.
    pub reach_of_code: usize,
    /// The most that one value in a message is taken to have.
    pub reach_of_value: usize,
    /// The fewest letters of a query that is only a part of a wording.
    pub fewest_in_part: usize,
}

/// What is looked for among a text's letters.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Markers {
    pub traceback: &'static str,
    pub mosaic: &'static [&'static str],
    /// smalti's own label, as in `error: ...`.
    pub error: &'static str,
    /// What stands before a warning's code.
    pub warning: &'static str,
    /// What stands before the code that ends one of smalti's reports.
    pub own_report: &'static str,
    /// rustc's codes look like smalti's, so in its output only `own_report` counts.
    pub rustc_report: &'static str,
}

pub const RULES: Rules = Rules {
    cleaning: &[
        // A line break inside a JSON string.
        (r"\\n", "\n"),
        // JavaScript would take these for line breaks.
        (r"[\r\u2028\u2029]", ""),
        // Colours, in each way that logs spell the escape character.
        (r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛)(?:\[[0-?]*.?)?|\\e\[[0-?]*.?", ""),
        // A CI log's time.
        (r"^[-0-9:.TZ\[\]]*[0-9]:[0-9]{2}[-0-9:.TZ\[\]]* ", ""),
        // pytest's `E`, a quotation's marks, and indentation.
        (r"^(?:E  [ \t>|│]*|[ \t>|│]+)", ""),
        (r"\n\n+", "\n"),
    ],
    // A notebook numbers the lines, and points at one.
    quoted_raise: r#"(?:^|\n)[-0-9> ]*raise [^\n(]*\(.*(?:\n[-0-9> ]*f?["'].*)*"#,
    code_alone: r"^(?:[^A-Za-z0-9]*(?:[Ee]rror|ERROR|[Ww]arning|WARNING)?[^A-Za-z0-9]*[Ee][^A-Za-z0-9]*[0-9]+[^A-Za-z0-9]*|[0-9]+)$",
    traceback: r#"File ""#,
    label: r"^[^ :]*(?:[Ee]rror|ERROR)[^ :A-Za-z0-9]*:",
    message_lines: 4,
    markers: Markers {
        traceback: "mostrecentcalllast",
        mosaic: &["mosaic", "pallas"],
        error: "error",
        warning: "warning",
        own_report: "smaltiexplain",
        rustc_report: "rustcexplain",
    },
    reach_of_code: 200,
    reach_of_value: REACH_OF_VALUE,
    fewest_in_part: 14,
};

/// A wording with this many fixed letters is no other program's.
const DISTINCTIVE: usize = 24;
/// So is a run that has this many, whatever became of the rest.
const DISTINCTIVE_RUN: usize = 32;
/// Fewer letters in a row than this identify nothing.
pub const FEWEST: usize = 8;

/// What sort of text was pasted.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Shape {
    Traceback,
    Log,
    /// One message, alone or after smalti's own label.
    Message,
    /// One message after a label such as `ValueError:`.
    Exception,
}

impl Shape {
    pub const ALL: [Shape; 4] = [Shape::Traceback, Shape::Log, Shape::Message, Shape::Exception];
}

/// Whose a wording is.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Source,
    /// The message at the top of a page.
    Page,
    Mosaic,
    /// Mosaic's, and other programs' too.
    Common,
}

/// A way in which a text can match a wording.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Match {
    /// It holds the whole wording somewhere.
    Anywhere,
    /// It is the wording and nothing else.
    Alone,
    /// It holds the wording's longest run.
    LongestRun,
    /// It is a part of one run.
    Part,
}

impl Origin {
    /// Of two wordings that end at the same place in a text, the one of higher rank comes first.
    pub fn rank(self) -> u8 {
        match self {
            Origin::Source => 0,
            Origin::Page => 1,
            Origin::Mosaic | Origin::Common => 2,
        }
    }
}

/// The matches that count, in the order to try them.
pub fn matches(key: &Key, origin: Origin, shape: Shape, names_mosaic: bool) -> Vec<Match> {
    let is_mosaics = matches!(origin, Origin::Mosaic | Origin::Common);
    let longest_run = key.longest_run().map_or(0, |run| run.text.len());
    // JAX hides its frames and people trim them, so only a common wording needs Mosaic's name.
    let may_be_foreign = origin == Origin::Common && !names_mosaic;
    if longest_run < FEWEST || may_be_foreign && shape == Shape::Traceback {
        return Vec::new();
    }
    let counts_anywhere = key.letters >= DISTINCTIVE || is_mosaics && !may_be_foreign;
    // smalti's own messages never follow a label such as `ValueError:`.
    let is_lone = shape == Shape::Message || shape == Shape::Exception && is_mosaics;
    let all = [
        (Match::Anywhere, counts_anywhere),
        (Match::Alone, is_lone && !counts_anywhere),
        (Match::LongestRun, longest_run >= DISTINCTIVE_RUN),
        (Match::Part, is_lone),
    ];
    all.into_iter().filter_map(|(it, counts)| counts.then_some(it)).collect()
}

/// After a code, the start of any run is enough to show that the message is smalti's, even if cut short.
pub fn openings(key: &Key) -> impl Iterator<Item = &str> {
    key.runs.iter().filter_map(|run| run.text.get(..FEWEST))
}
