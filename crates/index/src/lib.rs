//! The error index: a page and a record for each code, lookup by pasted text, and a static site.
//!
//! Pages are written by hand, in `crates/diag/pages`. Raise sites, messages and the commit are read
//! from the source by the build script, which runs again whenever that changes. So only the command
//! may depend on this crate.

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
}

impl Index {
    /// The index of this build. Links lead to `repository`, or else to the git remote it was built with.
    pub fn new(repository: Option<Repository>) -> Index {
        let entries = Index::pages().filter_map(|page| Entry::new(page.ok()?).ok()).collect();
        Index { entries, repository: repository.or_else(|| Repository::parse(built::ADDRESS?)) }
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
        let (address, commit) = (self.repository.as_ref()?.address(), built::COMMIT?);
        Some(format!("{address}/blob/{commit}/{path}"))
    }
}
