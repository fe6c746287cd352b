//! The format of a page, which docs/errors.md describes.

use crate::Template;

const KEYS: [&str; 6] = ["tags", "family", "related", "handling", "severity", "retired"];
const HANDLINGS: [&str; 5] = ["try-catch", "type-guard", "validation", "retry", "fallback"];
const SECTIONS: [&str; 8] = [
    "When it happens",
    "Where people meet it",
    "Fixes",
    "Example",
    "Check",
    "Catch",
    "Prevent",
    "In Mosaic",
];
/// With whether smalti raises the page's code too.
const VERDICTS: [(&str, bool); 5] = [
    ("Works", false),
    ("Falls back", false),
    ("Doesn't arise", false),
    ("Same limit", true),
    ("Same mistake", true),
];

type Text = &'static str;

/// What is written about one code. Prose is Markdown.
#[derive(Debug)]
pub struct Page {
    pub code: Text,
    pub title: Text,
    pub tags: Vec<Text>,
    pub family: Text,
    pub related: Vec<Text>,
    pub handling: Option<Text>,
    pub severity: Text,
    /// The release that stopped raising it.
    pub retired: Option<Text>,
    /// The message of its first example.
    pub message: Template,
    pub meaning: Text,
    pub when: Text,
    pub situations: Text,
    pub fixes: Vec<String>,
    pub example: Text,
    pub check: Option<Text>,
    pub catch: Option<Text>,
    pub prevention: Vec<String>,
    pub mosaic: Vec<MosaicNote>,
}

/// Mosaic's wordings of one condition, and what smalti does about it.
#[derive(Debug)]
pub struct MosaicNote {
    pub title: Text,
    pub wordings: Vec<Template>,
    /// Those of them that other programs have too. A page starts their lines with `? `.
    pub common: Vec<Template>,
    /// Such as `Works` or `Same limit`.
    pub verdict: Text,
    /// Whether smalti raises the page's code where Mosaic raises this.
    pub is_raised: bool,
    /// It starts with the verdict.
    pub answer: Text,
}

impl Page {
    /// The error continues a sentence that starts with the file's name.
    pub fn parse(code: Text, markdown: Text) -> Result<Page, String> {
        let parts = markdown.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
        let (front, body) = parts.ok_or("must start with front matter, between `---` lines")?;
        let front = front.lines().map(|line| {
            let pair = line.split_once(": ").filter(|(key, _)| KEYS.contains(key));
            pair.ok_or(format!("has `{line}`, but the keys are {KEYS:?}"))
        });
        let front = front.collect::<Result<Vec<_>, _>>()?;
        let one_of = |key, allowed: &[&str]| match find(&front, key) {
            Some(value) if !allowed.contains(&value) => {
                Err(format!("needs a {key} of {allowed:?}"))
            }
            value => Ok(value),
        };
        let list = |key| need(&front, key).map(|it| it.split(',').map(str::trim).collect());

        let (head, sections) = split(body, "## ");
        let mut known = SECTIONS.iter();
        if let Some((title, _)) = sections.iter().find(|(title, _)| !known.any(|it| it == title)) {
            return Err(format!("has `{title}`, but the sections are, in order, {SECTIONS:?}"));
        }
        let head = head.strip_prefix(&format!("# {code}: ")).and_then(|it| it.split_once('\n'));
        let (title, head) = head.ok_or(format!("must have the title `# {code}: ...`"))?;
        let (message, meaning) = match leading_block(head) {
            Some((message, meaning)) if !message.contains('\n') => (message, meaning),
            _ => return Err("needs a `text` block of one message, and then what it means".into()),
        };
        let example = need(&sections, "Example")?;
        let (_, stages) = split(example, "### ");
        let is_pair = |pair: &[(Text, Text)]| matches!(pair, [(a, _), (b, _)] if a.starts_with("Before") && b.starts_with("After"));
        if stages.is_empty() || !stages.chunks(2).all(is_pair) {
            return Err("needs `### Before` and `### After` by turns in its example".into());
        }
        let notes = split(find(&sections, "In Mosaic").unwrap_or_default(), "### ").1;
        Ok(Page {
            code,
            title,
            tags: list("tags")?,
            family: need(&front, "family")?,
            related: list("related")?,
            handling: one_of("handling", &HANDLINGS)?,
            severity: one_of("severity", &["error", "warning"])?.unwrap_or("error"),
            retired: find(&front, "retired"),
            message: Template::new(message),
            meaning,
            when: need(&sections, "When it happens")?,
            situations: need(&sections, "Where people meet it")?,
            fixes: items(need(&sections, "Fixes")?)?,
            example,
            check: find(&sections, "Check"),
            catch: find(&sections, "Catch"),
            prevention: items(need(&sections, "Prevent")?)?,
            mosaic: notes.into_iter().map(MosaicNote::parse).collect::<Result<_, _>>()?,
        })
    }
}

impl MosaicNote {
    fn parse((title, text): (Text, Text)) -> Result<MosaicNote, String> {
        let (wordings, answer) = leading_block(text)
            .ok_or(format!("needs a `text` block of wordings under `{title}`"))?;
        let verdict = VERDICTS.iter().find(|(it, _)| answer.starts_with(&format!("**{it}.**")));
        let &(verdict, is_raised) = verdict.ok_or(format!("needs a verdict under `{title}`"))?;
        let common = wordings.lines().filter_map(|it| it.strip_prefix("? "));
        let common = common.map(Template::new).collect();
        let wordings =
            wordings.lines().map(|it| Template::new(it.trim_start_matches("? "))).collect();
        Ok(MosaicNote { title, wordings, common, verdict, is_raised, answer })
    }
}

fn find(pairs: &[(Text, Text)], key: &str) -> Option<Text> {
    pairs.iter().find(|(name, value)| *name == key && !value.is_empty()).map(|(_, value)| *value)
}

fn need(pairs: &[(Text, Text)], key: &str) -> Result<Text, String> {
    find(pairs, key).ok_or(format!("lacks `{key}`"))
}

/// What comes before the first heading that starts with `marker`, and each title with its text.
fn split(markdown: Text, marker: &str) -> (Text, Vec<(Text, Text)>) {
    let (mut starts, mut at, mut is_code) = (Vec::new(), 0, false);
    for line in markdown.split_inclusive('\n') {
        is_code ^= line.starts_with("```");
        if !is_code && line.starts_with(marker) {
            starts.push(at);
        }
        at += line.len();
    }
    starts.push(at);
    let section = |bounds: &[usize]| {
        let text = &markdown[bounds[0] + marker.len()..bounds[1]];
        let (title, text) = text.split_once('\n').unwrap_or((text, ""));
        (title.trim(), text.trim())
    };
    (markdown[..starts[0]].trim(), starts.windows(2).map(section).collect())
}

/// The `text` block that `markdown` starts with, and what follows it, which can't be nothing.
fn leading_block(markdown: Text) -> Option<(Text, Text)> {
    let (block, rest) = markdown.trim().strip_prefix("```text\n")?.split_once("\n```\n")?;
    Some((block, rest.trim()))
}

/// The first code block in `markdown`.
pub fn code_block(markdown: &str) -> Option<&str> {
    let (_language, rest) = markdown.split_once("```")?.1.split_once('\n')?;
    Some(rest.split_once("\n```")?.0)
}

/// The items of a list, each on one line.
fn items(list: &str) -> Result<Vec<String>, String> {
    let mut items: Vec<String> = Vec::new();
    for line in list.lines().filter(|line| !line.is_empty()) {
        let numbered = line.split_once(". ").filter(|(number, _)| number.parse::<u8>().is_ok());
        match (line.strip_prefix("- ").or(numbered.map(|(_, text)| text)), items.last_mut()) {
            (Some(text), _) => items.push(text.to_owned()),
            (None, Some(item)) if line.starts_with(' ') => *item += &format!(" {}", line.trim()),
            _ => return Err(format!("has `{line}` where only a list can be")),
        }
    }
    Ok(items)
}
