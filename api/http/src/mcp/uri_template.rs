//! URI templates, as far as routing needs them.

/// Whether the literal parts of a template appear in the URI, in order and from its start.
pub fn fits(template: &str, uri: &str) -> bool {
    let mut literals = template.split(['{', '}']).step_by(2);
    let rest = uri.strip_prefix(literals.next().unwrap_or_default());
    rest.and_then(|rest| literals.try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_template_fits_by_its_literal_parts() {
        assert!(fits("test://template/{id}/data", "test://template/7/data"));
        assert!(fits("file:///{+path}", "file:///a/b"));
        assert!(!fits("test://template/{id}/data", "test://template/7"));
        assert!(!fits("test://template/{id}", "other://test://template/7"));
    }
}
