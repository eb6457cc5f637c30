//! Finding the name that a user probably meant.

/// The known name closest to `name`, if any is close enough to be a slip.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_COMPARED_BYTES: usize = 256;
    if name.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3);
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::osa_distance(&name, &candidate);
        let shorter = name.len().min(candidate.len());
        let is_part = shorter >= 3 && (candidate.contains(&name) || name.contains(&candidate));
        (edits <= allowed || is_part).then_some(edits)
    };
    known.into_iter().filter_map(|candidate| Some((distance(candidate)?, candidate))).min().map(|(_, name)| name)
}

/// The end of a message that offers the nearest name, or nothing.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known).map(|nearest| format!("; did you mean [{nearest}]?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_matched_and_strangers_are_not() {
        let known = ["channel", "countryName", "page"];
        assert_eq!(nearest("chanel", known), Some("channel"));
        assert_eq!(nearest("PAGE", known), Some("page"));
        assert_eq!(nearest("country", known), Some("countryName"));
        assert_eq!(nearest("revenue", known), None);
    }
}
