use scraper::{Html, Selector};
use turnstep::journal::Recording;

/// Tries to leave each kind of place that it might stand in, and then to run, load or reorder.
pub(crate) const HOSTILE: &str = concat!(
    r#""'></title></style></div><script>document.title="ran"</script><img src=/loaded>"#,
    "&lt;\u{202e}\u{1b}[2J\0",
);

pub(crate) fn page(recording: &Recording) -> String {
    let mut page = Vec::new();
    turnstep_page::write(recording, &mut page).unwrap();
    String::from_utf8(page).unwrap()
}

pub(crate) fn parse(page: &str) -> Html {
    let document = Html::parse_document(page);
    assert_eq!(document.errors, [""; 0]);
    document
}

pub(crate) fn select(css: &str) -> Selector {
    Selector::parse(css).unwrap()
}

/// The text of each element that matches.
pub(crate) fn texts(document: &Html, css: &str) -> Vec<String> {
    document.select(&select(css)).map(|it| it.text().collect()).collect()
}
