//! A line on the terminal that shows how far a long simulation has got.

use crate::report::Report;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use smalti_sim::Options;
use std::sync::Arc;
use std::time::Duration;

/// A run that is over by then needs no bar.
const PATIENCE: Duration = Duration::from_millis(700);

/// It disappears when dropped, and is never drawn unless standard error is a terminal.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn attach(options: &mut Options, report: &Report) -> ProgressLine {
        let style =
            ProgressStyle::with_template("  simulating {bar:30} {pos}/{len} blocks, {elapsed}");
        let bar = ProgressBar::hidden().with_style(style.expect("the template is valid"));
        if !report.is_json() {
            let bar = bar.clone();
            options.progress = Some(Arc::new(move |progress| {
                if bar.is_hidden() && bar.elapsed() > PATIENCE {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.set_length(progress.blocks);
                bar.set_position(progress.blocks_done);
            }));
        }
        ProgressLine(bar)
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
