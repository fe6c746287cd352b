//! The error index: a page and a record for each code, lookup by pasted text, and a static site.
//!
//! Pages are written by hand, in `crates/diag/pages`. Raise sites and their messages are listed in
//! `raises.txt`, which a test writes. The build script gathers both, with the manual and an excerpt
//! of each site, and runs again when any of them changes. So only the command may depend on this crate.

mod built;
mod entry;
mod lookup;
mod page;
mod record;
mod repository;
mod site;
mod template;
mod terminal;

pub use built::{SITES, Site};
pub use entry::Entry;
pub use lookup::Found;
pub use page::{MosaicNote, Page};
pub use record::SCHEMA;
pub use repository::Repository;
pub use template::Template;

/// Every page, with what the source says of its code.
pub struct Index {
    entries: Vec<Entry>,
    repository: Option<Repository>,
    commit: Option<&'static str>,
}

impl Index {
    /// The index of this build. Links lead to `repository`, or else to the one that the build named.
    pub fn new(repository: Option<Repository>) -> Index {
        let entries = Index::pages().filter_map(|page| Entry::new(page.ok()?).ok()).collect();
        let repository = repository.or_else(|| Repository::parse(built::ADDRESS?));
        Index { entries, repository, commit: built::COMMIT }
    }

    /// Each page, or what is wrong with it. A test makes sure that nothing is.
    pub fn pages() -> impl Iterator<Item = Result<Page, String>> {
        built::PAGES.iter().map(|(code, markdown)| {
            Page::parse(code, markdown).map_err(|problem| format!("{code}.md {problem}"))
        })
    }

    /// In the order of their codes.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entry of a code such as `E0301`.
    pub fn get(&self, code: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.page.code == code)
    }

    /// A link to a site's line, pinned to the commit.
    fn link(&self, site: &Site) -> Option<String> {
        self.blob(&format!("{}#L{}", site.file, site.line))
    }

    /// A link to a path in the repository, likewise.
    fn blob(&self, path: &str) -> Option<String> {
        let (address, commit) = (self.repository.as_ref()?.address(), self.commit?);
        Some(format!("{address}/blob/{commit}/{path}"))
    }
}

/// Only a release build knows its commit, so no other test meets these links.
#[test]
fn a_known_commit_pins_each_link_to_the_source() {
    let commit = "0123456789abcdef0123456789abcdef01234567";
    let index = Index { commit: Some(commit), ..Index::new(Repository::parse("owner/name")) };
    let entry = index.get("E0301").unwrap();
    let blob = format!("https://github.com/owner/name/blob/{commit}");
    let link = format!("{blob}/{}#L{}", entry.sites[0].file, entry.sites[0].line);

    let record = &index.document(entry)["record"];
    assert_eq!(record["analyzedSha"], commit);
    assert_eq!(record["githubUrl"], link);
    assert!(index.explain(Found { entry, mosaic: None }, false).ends_with(&link));
    let site: std::collections::HashMap<_, _> = index.site().into_iter().collect();
    assert!(site["errors/E0301.html"].contains(&format!("href=\"{link}\"")));
    assert!(site["docs/errors.html"].contains(&format!("href=\"{blob}/crates/diag/pages\"")));
}
