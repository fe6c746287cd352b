//! `smalti explain` and `smalti errors export`.

use super::create_folder;
use crate::args::{Errors, Explain};
use crate::report::{Report, count};
use anstream::{AutoStream, ColorChoice};
use serde_json::{Value, json};
use smalti::{Diagnostic, Result};
use smalti_diag::codes;
use smalti_index::{Found, Index};
use smalti_tensor::file::write_atomically;

pub fn explain(args: &Explain, report: &mut Report) -> Result<()> {
    let index = Index::new(args.links.repo.clone());
    let all = match args.text.as_str() {
        "-" => index.search_log(std::io::stdin().lock()).map_err(|error| {
            Diagnostic::error(codes::UNREADABLE_FILE, format!("can't read standard input: {error}"))
                .with_help("pipe the text in, or give it as an argument")
        })?,
        text => index.look_up(&format!("{text} {}", args.more.join(" "))),
    };
    let Some((&best, others)) = all.split_first() else {
        report.field("record", Value::Null);
        report.give_up(
            "nothing in the error index matches that well\n\
             help: give a code such as E0301, or paste the whole message; `-` reads standard input",
        );
        return Ok(());
    };
    let color = AutoStream::choice(&std::io::stdout()) != ColorChoice::Never;
    report.line(index.explain(best, color));
    if !others.is_empty() {
        report.line("\nThe text also matches:");
    }
    for Found { entry, .. } in others {
        report.line(format!("  {}: {}", entry.page.code, entry.page.title));
    }

    index.document(best.entry).into_iter().for_each(|(key, value)| report.field(&key, value));
    let mosaic = best.mosaic.map(|note| {
        json!({"title": note.title, "verdict": note.verdict, "raised": note.is_raised, "answer": note.answer})
    });
    report.field("mosaic", mosaic);
    report.field("also", others.iter().map(|found| found.entry.page.code).collect::<Value>());
    Ok(())
}

pub fn errors(Errors::Export { folder, links }: &Errors, report: &mut Report) -> Result<()> {
    let index = Index::new(links.repo.clone());
    let mut written = Vec::new();
    for (name, text) in index.site() {
        let path = folder.join(name);
        create_folder(path.parent().unwrap_or(folder))?;
        write_atomically(&path, text)?;
        written.push(path.display().to_string());
    }
    report.line(format!(
        "wrote {}: open {}",
        count(index.entries().len() as u64, "error"),
        written[0]
    ));
    report.field("files", written);
    Ok(())
}
