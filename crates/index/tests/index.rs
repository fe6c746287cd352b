//! Ties codes, pages and ids together, and tries the search. python/tests runs the pages' examples.

use smalti_diag::codes;
use smalti_index::{Entry, Index, Page, Repository, Template};
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
fn assert_none(problems: impl IntoIterator<Item = String>) {
    let problems: Vec<_> = problems.into_iter().collect();
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

#[test]
fn every_page_follows_the_format_and_has_a_code() {
    assert_none(Index::pages().filter_map(|page| page.and_then(Entry::new).err()));
}

#[test]
fn every_code_has_a_page_and_related_ones_exist() {
    let index = Index::new(None);
    let related = index.entries().iter().flat_map(|entry| &entry.page.related);
    let named = codes::all().map(|code| code.to_string()).chain(related.map(|it| it.to_string()));
    let missing = named.filter(|code| index.get(code).is_none());
    assert_none(missing.map(|code| format!("crates/diag/pages/{code}.md is missing")));
}

/// `SMALTI_BLESS=1` adds new codes to the file, and never changes a line.
#[test]
fn ids_and_slugs_never_change() {
    let path = root().join("crates/index/ids.txt");
    let released = fs::read_to_string(&path).unwrap();
    let line = |entry: &Entry| format!("{} {} {}", entry.page.code, entry.id, entry.slug);
    let current: Vec<_> = Index::new(None).entries().iter().map(line).collect();
    let lost = released.lines().filter(|line| !current.iter().any(|it| it == line));
    assert_none(
        lost.map(|line| format!("`{line}` has changed or gone; a retired code keeps its page")),
    );
    if std::env::var_os("SMALTI_BLESS").is_some() {
        return fs::write(path, current.join("\n") + "\n").unwrap();
    }
    let new = current.into_iter().filter(|line| !released.contains(line));
    assert_none(new.map(|line| format!("`{line}` is new: SMALTI_BLESS=1 adds it")));
}

fn instance(template: &Template) -> String {
    template.fixed().join("17")
}

#[test]
fn each_message_finds_its_page_after_its_code() {
    let (index, mut problems) = (Index::new(None), Vec::new());
    for entry in index.entries() {
        for message in &entry.messages {
            let text = format!("error[{}]: {}", entry.page.code, instance(message));
            if index.look_up(&text).first().map(|it| &it.entry.id) != Some(&entry.id) {
                problems.push(text);
            }
        }
    }
    assert_none(problems);
}

#[test]
fn each_of_mosaics_wordings_finds_its_own_note() {
    let (index, mut problems) = (Index::new(None), Vec::new());
    for note in index.entries().iter().flat_map(|entry| &entry.page.mosaic) {
        for message in note.wordings.iter().map(instance) {
            let traceback = format!("  File \"pallas/lowering.py\", line 1\nValueError: {message}");
            for text in [&message, &traceback] {
                let found = index.look_up(text).first().and_then(|found| found.mosaic);
                if !found.is_some_and(|found| std::ptr::eq(found, note)) {
                    problems.push(format!("{text:?} finds {:?}", found.map(|it| it.title)));
                }
            }
        }
    }
    assert_none(problems);
}

#[test]
fn only_a_common_wording_needs_mosaics_name_in_its_traceback() {
    let (index, mut problems) = (Index::new(None), Vec::new());
    for note in index.entries().iter().flat_map(|entry| &entry.page.mosaic) {
        for wording in &note.wordings {
            let text = format!("  File \"train.py\", line 1\nValueError: {}", instance(wording));
            let found = index.look_up(&text).first().and_then(|found| found.mosaic);
            if found.is_some_and(|it| std::ptr::eq(it, note)) == note.common.contains(wording) {
                problems.push(text);
            }
        }
    }
    assert_none(problems);
}

#[test]
fn a_log_is_searched_from_end_to_end() {
    let index = Index::new(None);
    let codes = |parts: &[&str]| -> Vec<_> {
        let found = index.search_log(parts.concat().as_bytes()).unwrap();
        found.iter().map(|found| found.entry.page.code).collect()
    };
    // It ends just before the first window does, which therefore cuts what follows.
    let filler = &"commit 5e0301f ok, and some more words of another program's log\n".repeat(65535);
    let warning = "warning[E0509]: 232 of the 1000 elements of `y` are never written\n";
    let error =
        "a little more of the log, then error[E0301]: `add` needs one shape, but has 1 and 2\n";
    let (first, last) =
        ("ValueError: gpu.launch op not found.\n", "Cannot store scalars to VMEM\n");
    assert_eq!(codes(&[error, filler, filler, last]), ["E0301"]);
    assert_eq!(codes(&[filler, error, filler]), ["E0301"]);
    assert_eq!(codes(&[warning, filler, filler, error]), ["E0301", "E0509"]);
    assert_eq!(codes(&[warning, last]), ["E1006", "E0509"]);
    assert_eq!(codes(&[first, filler, filler, last, filler]), ["E1006", "E0399"]);
}

#[test]
fn no_end_of_a_text_is_too_odd_to_look_up() {
    let text = "é\x1b[\x1b[1;é 10:00:00 E   ValueError: \\n│raise (\n'é smalti explain E0301é\x1b";
    let index = Index::new(None);
    for (at, _) in text.char_indices() {
        for part in [&text[..at], &text[at..]] {
            assert!(
                index.look_up(part).iter().all(|found| found.entry.page.code == "E0301"),
                "{part:?}"
            );
        }
    }
}

fn edited_page(old: &str, new: &str) -> Result<Page, String> {
    let page = include_str!("../../diag/pages/E0301.md");
    assert!(page.contains(old));
    Page::parse("E0301", page.replacen(old, new, 1).leak())
}

#[test]
fn a_page_that_breaks_the_format_is_refused() {
    for (old, new, problem) in [
        ("family:", "clan:", "the keys are"),
        ("# E0301:", "# E0302:", "must have the title"),
        ("## Fixes", "## Cures", "the sections are"),
        ("## Fixes\n", "## Fixes\n\nTry these.\n", "only a list"),
        ("### After", "### Later", "by turns"),
    ] {
        assert!(edited_page(old, new).unwrap_err().contains(problem), "{new}");
    }
}

#[test]
fn only_a_code_that_is_gone_can_be_retired() {
    let retired = edited_page("family:", "retired: 0.2.0\nfamily:").unwrap();
    assert!(Entry::new(retired).unwrap_err().contains("either in use or retired"));
}

#[test]
fn remotes_become_web_addresses_without_their_passwords() {
    for (remote, address) in [
        ("owner/name", Some("https://github.com/owner/name")),
        ("git@forge.example:owner/name.git", Some("https://forge.example/owner/name")),
        ("ssh://git@forge.example:22/owner/name", Some("https://forge.example/owner/name")),
        (
            "https://me:secret@forge.example/a/owner/name/",
            Some("https://forge.example/a/owner/name"),
        ),
        ("/srv/git/name", None),
        ("../name", None),
        ("file:///srv/owner/name", None),
        ("C:/owner/name", None),
        ("javascript://x/owner/name", None),
        ("https://forge.example/owner/\"name", None),
    ] {
        let repository = Repository::parse(remote);
        assert_eq!(repository.as_ref().map(Repository::address), address, "{remote}");
        assert!(repository.is_none_or(|it| it.name() == "owner/name"));
    }
}
