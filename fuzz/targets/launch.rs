//! Launch files. Array files are looked for in the working directory.

#![no_main]

use smalti_diag::Source;
use smalti_fuzz::accepted;
use smalti_launch::{Launch, LaunchFile};
use std::path::Path;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // With no separator, however it is spelt, a file's name stays in that directory.
    let lowercase = text.to_ascii_lowercase();
    if ["/", r"\\", "u002f", "u005c"].iter().any(|separator| lowercase.contains(separator)) {
        return;
    }
    let source = Source::new("launch.json", text.to_owned());
    if let Some(file) = accepted(LaunchFile::parse(&source, Path::new(""))) {
        file.launch.validate().expect("a launch that was read is valid");
        file.launch.params.iter().for_each(|param| _ = param.image());
        let written = file.launch.to_json();
        let again = Launch::parse(&Source::new("launch.json", written.clone()));
        assert_eq!(again.expect("a launch that was written can be read").to_json(), written);
    }
});
