//! Scans the workspace's source for raises, checks them, and holds `raises.txt` to them.

#[path = "../build/mentions.rs"]
mod mentions;

use smalti_diag::codes;
use smalti_index::{SITES, Template};
use smalti_raises::{Raise, read_folder, scan, source_folders};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const BLESS: &str = "SMALTI_BLESS=1 cargo test -p smalti-index";

/// In the order of `raises.txt`.
static RAISES: LazyLock<Vec<Raise>> = LazyLock::new(|| {
    let folders = source_folders(&root()).unwrap();
    let raises = folders.iter().flat_map(|folder| scan(&read_folder(&root(), folder).unwrap()));
    let mut raises: Vec<_> = raises.collect();
    raises.sort_by(|a, b| a.file.cmp(&b.file));
    raises
});

/// The raises of each line that names a code.
fn sites() -> impl Iterator<Item = &'static [Raise]> {
    let sites = RAISES.chunk_by(|a, b| (&a.slug, &a.file, a.line) == (&b.slug, &b.file, b.line));
    sites.filter(|raises| !raises[0].slug.is_empty())
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
fn assert_none(problems: impl IntoIterator<Item = String>) {
    let problems: Vec<_> = problems.into_iter().collect();
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

fn listing() -> String {
    let mut listing = format!(
        "# Written by `{BLESS}`, which also resolves a merge conflict here.\n\
         # A site is a file, a code, and which mention of that code in the file. Its messages follow.\n"
    );
    for raises in sites() {
        let Raise { slug, file, line, .. } = &raises[0];
        let text = fs::read_to_string(root().join(file)).unwrap();
        let index = mentions::mentions(file, &text, slug).iter().position(|it| it == line);
        let index = index.unwrap_or_else(|| panic!("{file}:{line} raises {slug} by another name"));
        writeln!(listing, "\n{file} {slug} {}", index + 1).unwrap();
        raises.iter().for_each(|raise| writeln!(listing, "  {:?}", raise.template).unwrap());
    }
    listing
}

#[test]
fn the_index_has_each_raise_of_the_source_at_its_line() {
    let (path, listing) = (root().join("crates/index/raises.txt"), listing());
    let is_current = fs::read_to_string(&path).unwrap().lines().eq(listing.lines());
    if !is_current && std::env::var_os("SMALTI_BLESS").is_some() {
        return fs::write(path, listing).unwrap();
    }
    assert!(is_current, "a raise has changed: `{BLESS}` rewrites crates/index/raises.txt");

    assert_eq!(SITES.len(), sites().count());
    for (site, raises) in SITES.iter().zip(sites()) {
        let Raise { slug, file, line, .. } = &raises[0];
        assert_eq!((site.slug, site.file, site.line), (&slug[..], &file[..], *line));
        assert!(site.templates.iter().eq(raises.iter().map(|raise| &raise.template)), "{site:?}");
    }
}

/// `cargo package` follows the links in `repository/`, so a published crate has what it quotes.
#[cfg(unix)]
#[test]
fn each_folder_that_raises_has_a_link() {
    let mut missing: Vec<_> = sites()
        .filter(|raises| !root().join("crates/index/repository").join(&raises[0].file).exists())
        .filter_map(|raises| raises[0].file.split('/').nth(1))
        .collect();
    missing.dedup();
    assert_none(missing.iter().map(|name| {
        let folder = format!("crates/index/repository/crates/{name}");
        format!("run `mkdir {folder} && ln -s ../../../../{name}/src {folder}`")
    }));
}

#[test]
fn every_code_is_raised_and_every_raise_has_a_code() {
    let slugs: Vec<_> = codes::all().map(|code| code.slug()).collect();
    let unraised = slugs.iter().filter(|&slug| RAISES.iter().all(|raise| raise.slug != *slug));
    assert_none(unraised.map(|slug| format!("nothing raises {slug}")));

    // Python names its codes to this file, and its calls are sites themselves.
    let unknown = RAISES.iter().filter(|raise| !slugs.contains(&raise.slug));
    let unknown = unknown.filter(|raise| raise.file != "crates/python/src/error.rs");
    assert_none(unknown.map(|it| format!("the code at {}:{} can't be followed", it.file, it.line)));
}

/// Otherwise the code's pattern would match anything, and no pasted text would find the message.
#[test]
fn every_message_has_words_of_its_own() {
    let letters = |text| Template::new(text).fixed().concat().matches(char::is_alphabetic).count();
    let bare = sites().flatten().filter(|raise| letters(&raise.template) < 4);
    assert_none(bare.map(|Raise { file, line, template, .. }| {
        format!("{file}:{line} gives `{template}`: put fixed words around it")
    }));
}

#[test]
fn excerpts_are_the_source() {
    for site in SITES {
        let source = fs::read_to_string(root().join(site.file)).unwrap();
        let lines = source.lines().skip(site.first_line - 1).take(site.excerpt.lines().count());
        assert!(lines.eq(site.excerpt.lines()), "{site:?}");
        let from_line = site.excerpt.lines().skip(site.line - site.first_line);
        let naming =
            from_line.take(if site.file.ends_with(".py") { 2 } else { 1 }).collect::<String>();
        assert!(naming.to_lowercase().replace('_', "-").contains(site.slug), "{site:?}");
    }
}

/// The snapshots hold what the compiler really printed, so they check the scan of its source.
#[test]
fn every_message_in_a_snapshot_fits_a_template_of_its_code() {
    let (mut count, mut problems) = (0, Vec::new());
    for folder in ["crates/ir/tests/ir/refused", "crates/eval/tests/eval/faults"] {
        for file in fs::read_dir(root().join(folder)).unwrap() {
            let text = fs::read_to_string(file.unwrap().path()).unwrap();
            let titles =
                text.lines().filter_map(|line| line.strip_prefix("error[")?.split_once("]: "));
            for (code, message) in titles {
                let slug = codes::all().find(|it| it.to_string() == code).unwrap().slug();
                let mut templates =
                    RAISES.iter().filter(|it| it.slug == slug).map(|it| &it.template);
                if !templates.any(|template| Template::new(template).fits(message)) {
                    problems.push(format!("{code}: {message}"));
                }
                count += 1;
            }
        }
    }
    assert_none(problems);
    assert!(count > 200, "only {count} messages were found");
}
