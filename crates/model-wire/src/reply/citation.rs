//! Reads the web pages that a text cites.

use serde_json::Value;
use turn_core::{Citation, Part};

/// Returns a part for each of `citations` that names a web page. Both wires call the fields `url` and
/// `title`. Any other kind of address is left out, because an interface would turn it into a link.
pub(crate) fn citation_parts(citations: &[Value]) -> Vec<Part> {
    let pages = citations.iter().filter_map(|citation| {
        let url = citation["url"].as_str()?;
        let title = citation["title"].as_str().unwrap_or_default();
        let is_web_page = url.starts_with("https://") || url.starts_with("http://");
        is_web_page.then(|| Part::Citation(Citation::new(url, title)))
    });
    pages.collect()
}
