//! "Did you mean": the nearest name to a misspelt one.

/// The candidate that `word` is most likely a misspelling of, if any is near enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let limit = word.chars().count().div_ceil(3).min(4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= limit)
        .map(|candidate| (strsim::osa_distance(word, candidate), candidate))
        .filter(|&(distance, _)| distance <= limit)
        .min()
        .map(|(_, candidate)| candidate)
}

#[test]
fn suggests_near_words_only() {
    assert_eq!(closest("matmlu", ["softmax", "matmul"]), Some("matmul"));
    assert_eq!(closest("gather", ["softmax", "matmul"]), None);
}
